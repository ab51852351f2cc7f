"""The Library, and a bucket mounted in a machine."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.s3 import minio

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


def shelf(lab, kind):
    lab.show("Library")
    lab.sidebar.get_by_label("Kind").select_option(kind)


def choose(lab, button, files):
    with lab.page.expect_file_chooser() as chooser:
        lab.press(lab.dialog, button)
    chooser.value.set_files(files)


def test_a_dataset_is_uploaded_browsed_sealed_cloned_and_deleted(lab, hub, tmp_path):
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/猫 #1+.csv").write_bytes(b"a,b\r\n1,2\r\n")
    (tmp_path / "data/empty.txt").touch()
    (tmp_path / "more.txt").write_text("more")

    shelf(lab, "dataset")
    lab.press(lab.sidebar, "Add")
    choose(lab, "Choose a folder", tmp_path / "data")
    lab.unfold("Description")
    lab.fill({"Name": "pets", "Description": MARKUP, "Tags": "cats, dogs"})
    lab.fill({"Size limit of each version": "5B"})
    lab.press(lab.dialog, "Add")
    expect(lab.dialog.get_by_role("alert")).to_contain_text("limit")
    assert hub.api.call("GET", "assets/dataset") == []
    lab.picture("dataset-form")
    lab.fill({"Size limit of each version": "1MiB"})
    lab.accept("Add")
    expect(lab.card("pets")).to_contain_text(MARKUP)

    lab.press(lab.card("pets"), "pets")
    lab.press(lab.view, "train")
    with lab.page.expect_download() as download:
        lab.view.get_by_role("link", name="猫 #1+.csv").click()
    assert download.value.path().read_bytes() == b"a,b\r\n1,2\r\n"
    lab.press(lab.view, "Upload")
    choose(lab, "Choose files", [tmp_path / "more.txt"])
    lab.accept("Upload")
    expect(lab.view.get_by_role("link", name="more.txt")).to_be_visible()
    lab.picture("dataset")

    lab.press(lab.view, "Seal")
    lab.accept("Seal")
    expect(lab.view.get_by_role("button", name="Upload")).to_be_disabled()
    lab.press(lab.view, "Clone")
    lab.fill({"Name of the copy": "only-train"})
    lab.accept("Clone")
    listing = hub.api.call("GET", "assets/dataset/only-train/files")
    assert {entry["name"] for entry in listing["entries"]} == {"more.txt", "猫 #1+.csv"}

    lab.press(lab.card("only-train"), "Add to favorites")
    lab.sidebar.get_by_label("Show").select_option("favorites")
    expect(lab.sidebar.get_by_role("article")).to_contain_text(["only-train"])
    expect(lab.card("pets")).to_have_count(0)
    lab.sidebar.get_by_label("Show").select_option("all")
    lab.picture("library")

    lab.more("pets", "Edit")
    lab.fill({"Tags": "birds"})
    lab.accept("Save")
    lab.sidebar.get_by_label("Search").fill("BIRDS")
    expect(lab.card("only-train")).to_have_count(0)
    lab.more("pets", "Delete")
    lab.accept("Delete")
    expect(lab.view).to_have_count(0)
    assert [asset["name"] for asset in hub.api.call("GET", "assets/dataset")] == ["only-train"]


@pytest.mark.slow
def test_what_is_saved_in_a_mount_reaches_the_bucket(lab, hub, server, tmp_path):
    bucket = server.bucket()
    many = [f"many/{index}.txt" for index in range(120)]
    for key in many:
        bucket.write(key, b"kept")

    shelf(lab, "storage")
    lab.press(lab.sidebar, "Add")
    lab.fill({"Name": "team", "Location": bucket.url, "Endpoint": server.endpoint})
    lab.fill({"Access key ID": server.env["AWS_ACCESS_KEY_ID"], "Secret access key": "wrong"})
    lab.press(lab.dialog, "Add")
    expect(lab.dialog.get_by_role("alert")).to_contain_text("key")
    lab.picture("storage-form")
    lab.fill({"Secret access key": server.env["AWS_SECRET_ACCESS_KEY"]})
    lab.accept("Add")
    lab.press(lab.card("team"), "team")
    expect(lab.view.get_by_role("button", name="many")).to_be_visible()
    lab.picture("storage")

    lab.show("Machines")
    lab.press(lab.sidebar, "New machine")
    lab.press(lab.dialog, "Add a mount")
    lab.fill({"Name": "mounted", "What to mount": "storage/team"})
    lab.picture("mount-picker")
    lab.accept("Create")
    lab.start("mounted")

    inside = lab.open("mounted")
    inside.page.locator("#filebrowser .jp-BreadCrumbs-home").click()
    for folder in ("mount", "storage", "team"):
        inside.file(folder).dblclick()
    expect(inside.file("many")).to_be_visible()
    inside.new_notebook()
    assert inside.run("6 * 7").endswith("42")
    inside.page.keyboard.press("Control+s")
    inside.page.get_by_role("button", name="Rename").click()
    (tmp_path / "table.csv").write_bytes(b"x,y\n")
    with inside.page.expect_file_chooser() as chooser:
        inside.page.get_by_title("Upload Files").click()
    chooser.value.set_files(tmp_path / "table.csv")

    def stored(key):
        listed = server.client.list_objects_v2(Bucket=bucket.name, Prefix=key)["KeyCount"]
        return (
            server.client.get_object(Bucket=bucket.name, Key=key)["Body"].read() if listed else b""
        )

    wait_for(lambda: stored("table.csv") == b"x,y\n" and b"6 * 7" in stored("Untitled.ipynb"))
    assert json.loads(stored("Untitled.ipynb"))["cells"][0]["source"] == ["6 * 7"]

    inside.page.locator("#jp-main-dock-panel").get_by_role("tab", name="table.csv").wait_for()
    inside.file("Untitled.ipynb").dblclick()
    inside.run("!rm -r many; mkdir ../../stray; touch ../../stray/note.txt")
    inside.show("Tasks")
    card = inside.card("mounted")
    expect(card).to_contain_text("120 files were deleted")
    expect(card).to_contain_text("/mount/stray")
    inside.picture("held-deletion")
    inside.press(card, "Restore")
    expect(card).to_contain_text("in sync")
    assert "120" in inside.run("!ls many | wc -l")

    inside.run("!rm -r many")
    inside.press(card, "Delete there too")
    assert set(many) <= set(bucket.read())
    inside.accept("Delete")
    wait_for(lambda: not set(many) & set(bucket.read()))
    inside.page.close()

    lab.press(lab.card("mounted"), "Stop")
    expect(lab.dialog).to_contain_text("/mount/stray")
    lab.picture("stop-warning")
    lab.accept("Stop")
