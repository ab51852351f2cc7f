"""A hub with something of each kind, and a walk through every view of it."""

import json
from pathlib import Path

from playwright.sync_api import expect

import jupyter_xz
from tests.support.browser import Lab, prefer
from tests.support.work import write

TRAIN = """
    import os, signal, sys, time, torch, jupyter_xz as xz
    torch.manual_seed(0)
    nn, rate = torch.nn, float(sys.argv[1])
    inputs = torch.randn(3200, 16)
    data = torch.utils.data.TensorDataset(inputs, (inputs[:, :4].sin() * inputs[:, 4:8]).sum(1))
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 1), nn.Flatten(0))
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    loader = torch.utils.data.DataLoader(data, 128, shuffle=True)
    with xz.Resume(model=model, optimizer=optimizer, every=100) as run:
        for x, y in run.batches(loader, epochs=18):
            if run.step == 260 and os.environ["XZ_ATTEMPT"] == "0" and "--crash" in sys.argv:
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            (loss := nn.functional.mse_loss(model(x), y)).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
            xz.log(loss=loss.item(), grad_norm=norm.item())
            if run.step % 25 == 0:
                print(f"step {run.step}  loss {loss.item():.4f}")
            time.sleep(0.015)
"""


def furnish(hub):
    write(hub.root, {"train.py": TRAIN})
    write(hub.folder, {"corpus/train/part-0.txt": "a" * 50_000, "corpus/README.md": "# Corpus"})
    hub.xz("dataset", "add", "corpus", "corpus", "--description", "Articles, one to a line")
    call = hub.api.call
    call("POST", "flavors", json={"name": "small", "cpu": 1, "memory": "4GiB"})
    call("POST", "queues", json={"name": "night", "limit": 4, "flavor": "small"})
    call("POST", "machines", json={"name": "dev", "datasets": ["corpus"], "queue": "night"})
    call("POST", "machines", json={"name": "editor", "ide": "vscode"})
    for name, args in (("mlp-slow", ["2e-3"]), ("mlp-fast", ["1e-2", "--crash"])):
        program = {"target": "train.py", "args": args}
        call("POST", "tasks", json={"name": name, "program": program, "folder": str(hub.root)})
    assert [hub.ended(name)["state"] for name in ("mlp-slow", "mlp-fast")] == ["succeeded"] * 2


def walk(context, hub, theme, locale):
    """Yields each view's name and its tab, once it is shown."""
    file = Path(jupyter_xz.__file__).parent / f"locale/{locale}/LC_MESSAGES/jupyter_xz.json"
    words = json.loads(file.read_bytes()) if locale != "en" else {}

    def say(text):
        return words[text][0] if words else text

    def form(name, within, button):
        lab.press(within, say(button))
        expect(lab.dialog).not_to_contain_text(say("Loading…"))
        yield name, lab
        page.keyboard.press("Escape")

    prefer(hub, "apputils-extension/themes", {"theme": f"JupyterLab {theme}"})
    prefer(hub, "translation-extension/plugin", {"locale": locale})
    page = context.new_page()
    page.goto(f"{hub.url}lab?token={hub.token}&reset")
    lab = Lab(page)
    lab.show(say("Machines"))
    expect(lab.card("editor")).to_contain_text(say("Stopped"))
    yield "machines", lab
    yield from form("new-machine", lab.sidebar, "New machine")

    lab.show(say("Tasks"))
    lab.press(lab.sidebar, say("Start training"))
    lab.fill({say("Script"): "train.py", say("Arguments"): "3e-3", say("Nodes"): "4"})
    lab.fill({say("Queue"): "night"})
    expect(lab.dialog).to_contain_text("night: ")
    yield "start-training", lab
    for fold in lab.dialog.locator("summary").all():
        fold.click()
    yield "start-training-unfolded", lab
    page.keyboard.press("Escape")

    lab.press(lab.card("mlp-fast"), "mlp-fast")
    panel = lab.view.get_by_role("tabpanel")
    shown = {"Logs": "mark, .jp-xz-log-line", "Overview": "dd", "Resources": "canvas"}
    shown |= {"Events": "td", "Instances": "td", "Goodput": "td", "Curves": "canvas"}
    for title, part in shown.items():
        lab.view.get_by_role("tab", name=say(title)).click()
        panel.locator(part).first.wait_for()
        yield f"task-{title.lower()}", lab
    lab.press(lab.view, say("Compare"))
    lab.view.get_by_label(say("Add a task")).select_option("mlp-slow")
    expect(lab.view.get_by_role("figure", name="loss")).to_contain_text("mlp-slow")
    yield "compare", lab

    lab.show(say("Library"))
    lab.press(lab.card("corpus"), "corpus")
    expect(lab.view).to_contain_text("README.md")
    yield "dataset", lab
    yield from form("add-dataset", lab.sidebar, "Add")
    lab.sidebar.get_by_label(say("Kind")).select_option("storage")
    lab.press(lab.card("embedded"), "embedded")
    lab.view.get_by_role("table").wait_for()
    yield "storage", lab
    yield from form("add-storage", lab.sidebar, "Add")

    lab.show(say("Compute"))
    for kind, name in (("Queue", "night"), ("Flavor", "small"), ("Group", "local")):
        lab.press(lab.card(name).last, name)
        expect(lab.view.locator("h2")).to_have_text(say(f"{kind} %1").replace("%1", name))
        yield kind.lower(), lab
    yield from form("add-group", lab.sidebar, "Add a group")
