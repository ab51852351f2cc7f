"""The forms and views of the hub's own JupyterLab."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.support import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def test_a_machine_is_created_edited_and_deleted(lab, hub):
    lab.show("Compute")
    lab.press(lab.sidebar, "Add a flavor")
    lab.fill({"Name": "small", "CPUs": "1", "Memory": "1GiB"})
    lab.picture("flavor-form")
    lab.accept("Add")
    lab.press(lab.sidebar, "Add a queue")
    lab.fill({"Name": "night", "Nodes at once": "2", "Flavor": "small"})
    lab.accept("Add")
    expect(lab.card("night")).to_contain_text("0 of 2 nodes in use")
    lab.picture("compute")

    lab.show("Machines")
    expect(lab.sidebar).to_contain_text("No machines yet")
    lab.press(lab.sidebar, "New machine")
    lab.fill({"Name": "实验", "Queue": "night"})
    lab.picture("machine-form")
    lab.unfold("Cache")
    lab.press(lab.dialog, "Add a variable")
    lab.press(lab.dialog, "Add a secret")
    lab.fill({"Variable name": "NOTE", "Variable value": MARKUP, "Cache size": "lots"})
    lab.fill({"Secret name": "TOKEN", "Secret value": "hush-hush"})
    lab.unfold("Cache")
    lab.press(lab.dialog, "Create")
    expect(lab.dialog.get_by_role("alert")).to_contain_text("'lots' is not a size")
    expect(lab.field("Cache size")).to_be_focused()
    expect(lab.field("Name")).to_have_value("实验")
    lab.picture("machine-form-error")
    lab.page.mouse.click(5, 400)  # beside the dialog
    lab.fill({"Cache size": "2GiB"})
    lab.accept("Create")
    expect(lab.card("实验")).to_contain_text("0 B of 2 GiB")

    before = hub.machine("实验")["spec"]
    assert (before["queue"], before["env"]) == ("night", {"NOTE": MARKUP})
    lab.more("实验", "Edit")
    lab.unfold("Cache")
    lab.fill({"Stop when idle for": "4h"})
    lab.accept("Save")
    assert hub.machine("实验")["spec"] == before | {"idle_stop": "4h", "secrets": ["TOKEN"]}

    expect(lab.card("实验")).to_contain_text("night")
    lab.more("实验", "View configuration")
    expect(lab.dialog).to_contain_text(f"NOTE={MARKUP}")
    expect(lab.dialog).to_contain_text("4h")
    expect(lab.dialog).not_to_contain_text("hush-hush")
    lab.picture("machine-configuration")
    lab.accept("Close")

    lab.more("实验", "Delete")
    lab.accept("Delete")
    expect(lab.card("实验")).to_have_count(0)
    assert hub.api.call("GET", "machines") == []


def test_a_task_is_started_followed_stopped_and_deleted(lab, hub):
    (hub.root / "talk.py").write_text(
        "import os, sys, time\n"
        "rank, attempt = os.environ['RANK'], os.environ['XZ_ATTEMPT']\n"
        "open(os.environ['XZ_OUTPUT_DIR'] + f'/{rank}.txt', 'w').close()\n"
        "print(f'\\x1b[31mhello\\x1b[0m {rank}/{attempt}', sys.argv[1:], flush=True)\n"
        "if attempt != '0':\n"
        "    raise ValueError('second thoughts')\n"
        "time.sleep(600)\n"
    )
    lab.page.get_by_title("Refresh the file browser").click()
    lab.file("talk.py").click(button="right")
    lab.menu("Start Training…")
    expect(lab.field("Script")).to_have_value("talk.py")
    lab.fill({"Name": "talk", "Nodes": "2", "Arguments": f"--say '{MARKUP}' $HOME"})
    lab.picture("task-form")
    lab.accept("Start")

    log = lab.view.get_by_role("log")
    expect(log).to_contain_text(f"hello 0/0 ['--say', '{MARKUP}', '$HOME']")
    expect(log).to_contain_text("hello 1/0")
    lab.show("Tasks")
    lab.expect_state("talk", "Running")
    lab.picture("task-logs")
    for label, value, hidden in (("Rank", "1", "hello 0/0"), ("Node", "0", "hello 1/0")):
        lab.view.get_by_label(label, exact=True).select_option(value)
        expect(log).to_contain_text(f"hello {value}/0")
        expect(log).not_to_contain_text(hidden)
        lab.view.get_by_label(label, exact=True).select_option("")

    addresses = [instance["ip"] for instance in hub.task("talk")["instances"]]
    pages = {"Overview": "talk.py", "Events": "Submitted", "Instances": addresses[1]}
    for title, text in (pages | {"Goodput": "Starting", "Logs": "hello"}).items():
        lab.view.get_by_role("tab", name=title).click()
        expect(lab.view.get_by_role("tabpanel")).to_contain_text(text)
        lab.picture(f"task-{title.lower()}")

    lab.press(lab.view, "Stop")
    lab.accept("Stop")
    lab.expect_state("talk", "Stopped")
    lab.press(lab.view, "Start again")
    lab.expect_state("talk", "Failed")
    expect(lab.view.get_by_role("alert")).to_contain_text("ValueError: second thoughts")
    lab.picture("task-failed")
    lab.view.get_by_label("Attempt", exact=True).select_option("1")
    expect(log).to_contain_text("/1 ['--say'")
    expect(log).not_to_contain_text("/0 ['--say'")

    with lab.page.expect_download() as download:
        lab.view.get_by_role("link", name="Download output").click()
    with tarfile.open(download.value.path()) as tar:
        assert {"0.txt", "1.txt"} <= set(tar.getnames())

    lab.press(lab.view, "More actions for talk")
    lab.menu("Delete")
    lab.accept("Delete")
    expect(lab.view).to_have_count(0)
    expect(lab.card("talk")).to_have_count(0)


@pytest.mark.slow
def test_a_cells_panel_stops_its_run_and_is_saved_with_the_notebook(lab, hub):
    lab.new_notebook()
    cell = lab.begin(
        "%%xz_train --nproc 2 --name halted\n"
        "import os, time, jupyter_xz as xz\n"
        "for step in range(50): xz.log(loss=0.9**step)\n"
        "print('rank', os.environ['RANK'], 'waits'); time.sleep(3600)"
    )
    expect(cell.get_by_alt_text("loss 0.005726")).to_be_visible()
    cell.get_by_role("tab", name="Rank 1").click()
    expect(cell.get_by_text("rank 1 waits")).to_be_visible()
    cell.get_by_role("button", name="Stop").click()
    assert "--resume halted" in lab.output(cell)

    failed = lab.run("%%xz_train --nproc 2\nimport os\nprint(1 / (int(os.environ['RANK']) - 1))")
    assert "Rank 1 raised ZeroDivisionError" in failed
    lab.picture("panel-failed")
    lab.page.keyboard.press("Control+s")
    lab.page.get_by_role("button", name="Rename").click()
    wait_for(lambda: "ZeroDivisionError" in (hub.root / "Untitled.ipynb").read_text())
    lab.page.goto(f"{hub.url}lab/tree/Untitled.ipynb?reset")
    expect(lab.page.get_by_alt_text("loss 0.005726")).to_be_visible()
    expect(lab.page.get_by_text("rank 0 waits")).to_be_visible()
    lab.picture("panel-saved")


def test_a_hidden_panel_is_silent_and_a_lost_connection_heals(lab, hub):
    page, asked = lab.page, []
    page.clock.install()
    page.on("request", lambda request: "/xz/api/" in request.url and asked.append(request.url))

    def requests_in_a_minute():
        page.evaluate("fetch('api')")  # lets the events of earlier requests arrive
        asked.clear()
        page.clock.run_for(60_000)
        page.evaluate("fetch('api')")
        return len(asked)

    wait_for(lambda: requests_in_a_minute() == 0)  # a new page looks once for active tasks
    lab.show("Compute")
    expect(lab.sidebar).to_contain_text("Queues")
    wait_for(requests_in_a_minute)
    lab.tab.click()
    expect(lab.sidebar).to_be_hidden()
    page.clock.run_for(1000)
    assert requests_in_a_minute() == 0

    page.route("**/xz/api/**", lambda route: route.abort())
    lab.show("Compute")
    expect(lab.sidebar.get_by_role("alert")).to_contain_text("does not answer")
    expect(lab.sidebar).to_contain_text("Queues")
    page.unroute("**/xz/api/**")
    expect(lab.sidebar.get_by_role("alert")).to_have_count(0)
