"""From a new machine to a task on two nodes, with only a browser."""

from playwright.sync_api import expect

SCRIPT = """\
%%writefile train.py
import os, time, torch, torch.distributed as dist
import jupyter_xz as xz
dist.init_process_group("gloo")
ranks = torch.ones(1)
dist.all_reduce(ranks)
print(f"rank {dist.get_rank()} counts {int(ranks)} ranks", flush=True)
for step in range(40):
    xz.log(loss=1 / (step + 1))
while os.path.exists("hold"):
    time.sleep(0.1)
dist.destroy_process_group()
"""


def create(lab, name):
    lab.show("Machines")
    lab.press(lab.sidebar, "New machine")
    lab.fill({"Name": name})
    lab.accept("Create")
    lab.expect_state(name, "Stopped")


def stop(lab, name):
    lab.press(lab.card(name), "Stop")
    lab.picture("stop-dialog")
    lab.accept("Stop")
    lab.expect_state(name, "Stopped")


def test_create_open_train_hand_off_and_stop(lab, hub):
    create(lab, "first")
    lab.start("first")
    inside = lab.open("first")
    inside.new_notebook()
    inside.run(SCRIPT)
    assert inside.run("import os; print(os.path.abspath('train.py'))").endswith("/cache/train.py\n")

    inside.run("open('hold', 'w').close()")
    cell = inside.begin("%xz_train --nproc 2 train.py")
    panel = cell.locator(".jupyter-xz-run")
    expect(panel).to_contain_text("rank 0 counts 2 ranks")
    expect(panel.get_by_role("button", name="Stop")).to_be_enabled()
    inside.picture("panel-live")
    hub.xz("machine", "exec", "first", "--", "rm", "hold")
    assert "succeeded" in inside.output(cell).lower()
    inside.picture("panel-done")

    inside.run("task = %xz_train --nodes 2 --name pair train.py")
    inside.show("Tasks")
    expect(inside.sidebar.get_by_role("region", name="This machine")).to_contain_text("first")
    inside.expect_state("pair", "Succeeded")
    inside.picture("inside-machine")
    inside.press(inside.card("pair"), "pair")
    expect(inside.view.get_by_role("log")).to_contain_text("rank 1 counts 2 ranks")
    inside.page.close()

    stop(lab, "first")
    expect(lab.card("first")).to_contain_text("Cache kept until")
    lab.picture("machine-stopped")
    create(lab, "second")
    lab.start("first")
    lab.start("second")
    inside = lab.open("first")
    expect(inside.file("train.py")).to_be_visible()
    inside.page.close()
    hub.xz("machine", "exec", "second", "--", "touch", "own.txt")
    other = lab.open("second")
    expect(other.file("own.txt")).to_be_visible()
    expect(other.file("train.py")).to_have_count(0)
