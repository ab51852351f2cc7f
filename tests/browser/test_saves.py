"""Saving a machine's packages and files, and starting from what was saved."""

import importlib.util

import pytest
from playwright.sync_api import expect

from tests.support.wheels import make_wheel


def expect_toast(lab, text):
    expect(lab.toast(text)).to_be_visible()


@pytest.mark.slow
def test_a_package_travels_in_an_image_and_in_a_hand_off(lab, hub, tmp_path):
    wheel = make_wheel(tmp_path, "xz_parcel", value="delivered")
    hub.api.call("POST", "machines", json={"name": "maker"})
    lab.start("maker")
    inside = lab.open("maker")
    inside.new_notebook()
    assert "Successfully installed" in inside.run(f"!pip install --no-index {wheel}")
    inside.run("%%writefile use.py\nimport xz_parcel\nprint('parcel', xz_parcel.VALUE)")

    inside.show("Tasks")
    inside.press(inside.card("maker"), "Start training")
    inside.unfold("Image, mounts")
    expect(inside.dialog).to_contain_text("From the machine maker")
    inside.fill({"Script": "use.py", "Name": "carried"})
    inside.picture("task-form-machine")
    inside.accept("Start")
    inside.expect_state("carried", "Succeeded")
    expect(inside.view.get_by_role("log")).to_contain_text("parcel delivered")

    inside.press(inside.card("maker"), "Save as image")
    expect(inside.dialog.get_by_role("region", name="Preview")).to_contain_text("parcel 1.0")
    inside.fill({"Name": "with-parcel"})
    inside.unfold("Largest parts")
    inside.picture("save-image")
    inside.accept("Save")
    expect_toast(inside, "Saved with-parcel:v1")
    inside.picture("saved-image")
    inside.page.close()

    lab.show("Library")
    lab.sidebar.get_by_label("Kind").select_option("image")
    expect(lab.card("with-parcel")).to_contain_text("JupyterLab")
    lab.press(lab.card("with-parcel"), "with-parcel")
    expect(lab.view).to_contain_text("JupyterLab")
    lab.picture("image")
    lab.show("Machines")
    lab.press(lab.sidebar, "New machine")
    lab.fill({"Name": "taker", "Image": "with-parcel:v1"})
    lab.accept("Create")
    lab.start("taker")
    second = lab.open("taker")
    second.new_notebook()
    assert "delivered" in second.run("import xz_parcel; xz_parcel.VALUE")
    assert importlib.util.find_spec("xz_parcel") is None
    second.page.close()

    hub.xz("machine", "exec", "taker", "--", "sh", "-c", "mkdir best; echo 1 > best/weights.pt")
    lab.more("taker", "Save to models")
    lab.fill({"Name": "best", "Path": "/work/cache/best"})
    lab.accept("Save")
    expect_toast(lab, "Saved best:v1")
    entries = hub.api.call("GET", "assets/model/best/files")["entries"]
    assert [entry["name"] for entry in entries] == ["weights.pt"]

    lab.press(lab.card("maker"), "Stop")
    lab.field("Save as image first").check()
    lab.fill({"Image name": "with-parcel"})
    lab.picture("stop-and-save")
    lab.accept("Stop")
    lab.expect_state("maker", "Stopped")
    assert len(hub.api.call("GET", "assets/image/with-parcel")["versions"]) == 2


@pytest.mark.slow
def test_the_context_menu_saves_a_code_package(lab, hub):
    project = hub.root / "my project"
    project.mkdir()
    for name, text in {"main.py": "", "run.log": "", ".gitignore": "*.log\n"}.items():
        (project / name).write_text(text)
    lab.page.get_by_title("Refresh the file browser").click()
    lab.file("my project").click(button="right")
    lab.picture("context-menu")
    lab.menu("Save to Code Package…")
    expect(lab.dialog.get_by_role("region", name="Preview")).to_contain_text("2 files")
    lab.fill({"Name": "project"})
    lab.picture("save-code")
    lab.accept("Save")
    expect_toast(lab, "Saved project:v1")
    entries = hub.api.call("GET", "assets/code/project/files")["entries"]
    assert {entry["name"] for entry in entries} == {".gitignore", "main.py"}
