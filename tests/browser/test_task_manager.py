"""Curves, TensorBoard and history, from the sidebar."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.work import await_lines, write

SCRIPT = """
    import os, sys, time, jupyter_xz as xz
    from tensorboard.summary import Writer
    print("read", open("/work/mount/dataset/fruit/x/a.txt").read(), *sys.argv[1:])
    writer = Writer("/work/output/board")
    for step in range(20):
        writer.add_scalar("loss", 0.5 ** (step / 19), step)
        xz.log(loss=0.5 ** (step / 19))
    writer.flush()
    print("written")
    while True:
        sum(range(10**5))
        time.sleep(0.1)
"""
# How many of a chart's pixels have the colour of its first line.
DRAWN = """canvas => {
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, i) => i % 4 === 0 && red < 60 && data[i + 2] > 190).length;
}"""


@pytest.mark.slow
def test_a_running_task_shows_its_cpu_and_its_loss_and_is_resubmitted(lab, hub):
    write(hub.root, {"fit.py": SCRIPT})
    write(hub.folder, {"raw/a.txt": "apple"})
    shutil.make_archive(str(hub.folder / "fruit/x"), "zip", hub.folder / "raw")
    hub.xz("dataset", "add", "fruit", hub.folder / "fruit")
    lab.show("Tasks")
    lab.press(lab.sidebar, "Start training")
    expect(lab.dialog.locator("datalist option")).to_have_attribute("value", "fit.py")
    lab.unfold("Framework")
    lab.fill({"Script": "fit.py", "Framework": "tensorflow", "Name": "fit", "Arguments": "'a b'"})
    lab.unfold("Image, mounts")
    lab.press(lab.dialog, "Add a mount")
    lab.fill({"What to mount": "dataset/fruit", "Mode": "unpack"})
    lab.field("Update the cache first").check()
    lab.picture("task-form-cache")
    lab.accept("Start")
    expect(lab.view.get_by_role("log")).to_contain_text("read apple a b")

    lab.view.get_by_role("tab", name="Resources").click()
    cpu = lab.view.get_by_role("figure", name="CPU cores")
    expect(cpu.locator("figcaption")).to_have_text(re.compile(r"CPU cores \d"))
    lab.page.wait_for_function(
        f"canvas => ({DRAWN})(canvas) > 150", arg=cpu.locator("canvas").element_handle()
    )
    expect(lab.view.get_by_role("figure", name="Accelerator use")).to_have_count(0)
    lab.picture("task-resources")
    lab.view.get_by_label("Range").select_option("")
    lab.view.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    expect(lab.view).to_contain_text("Nothing was measured in this range.")

    await_lines(hub, "fit", "written")
    lab.view.get_by_role("tab", name="Curves").click()
    expect(lab.view.get_by_role("figure", name="loss")).to_contain_text("loss 0.5")
    expect(lab.view.locator("canvas")).to_be_visible()
    lab.picture("task-curves")
    lab.press(lab.view, "TensorBoard")
    expect(lab.dialog).to_contain_text("There are event files in /work/output/board")
    lab.accept("Open")
    card = lab.view.frame_locator("iframe").locator("scalar-card", has_text="loss")
    expect(card).to_contain_text(re.compile(r"0\.5\s*19"))
    lab.picture("task-tensorboard")
    assert hub.task("fit")["state"] == "running"
    hub.xz("task", "stop", "fit")

    hub.xz("train", "--name=newer", "--submit", "--wait", "--shell", "true", cwd=hub.root)
    lab.more("fit", "Archive")
    lab.sidebar.get_by_label("Which tasks").select_option("archived")
    expect(lab.sidebar.get_by_role("article")).to_have_text([re.compile("fit.*Archived")])
    lab.sidebar.get_by_label("Which tasks").select_option("all")
    lab.sidebar.locator("summary").click()
    lab.sidebar.get_by_label("State", exact=True).select_option("succeeded")
    expect(lab.sidebar.get_by_role("article")).to_have_text([re.compile("newer")])
    lab.picture("task-filters")

    (hub.root / "fit.py").unlink()
    lab.press(lab.sidebar, "Start training")
    earlier = lab.field("Fill in from an earlier task")
    expect(earlier.locator("option")).to_have_text(["None", "★ fit", "newer"])
    earlier.select_option("fit")
    expect(lab.field("Arguments")).to_have_value("'a b'")
    lab.fill({"Arguments": "again", "Name": "refit"})
    lab.picture("task-form-earlier")
    lab.accept("Start")
    expect(lab.view.get_by_role("log")).to_contain_text("read apple again")
    assert hub.task("refit")["spec"]["refresh_cache"]
