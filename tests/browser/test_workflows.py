"""What a newcomer does with no manual, and what happens when there is a lot."""

import re

import pytest
from playwright.sync_api import expect

from jupyter_xz.cli import training
from jupyter_xz.magics.words import split
from tests.support import wait_for
from tests.support.history import copy_task, lengthen_log
from tests.support.s3 import minio
from tests.support.work import sh

MARKUP = "<img src=x onerror=alert(1)>"


def card(lab, title):
    lab.page.locator(".jp-LauncherCard:visible", has_text=title).click()


@pytest.mark.slow
def test_a_form_checks_as_one_types_and_its_line_means_the_same(lab, hub):
    hub.api.call("POST", "flavors", json={"name": "carded", "accelerators": {"nvidia.com/gpu": 1}})
    hub.api.call("POST", "queues", json={"name": "pair", "limit": 2})
    card(lab, "Start Training")
    problem = lab.dialog.locator(".jp-xz > [role=status]")
    lab.fill({"Nodes": "many"})
    expect(problem).to_contain_text("'many' is not a number of nodes")
    expect(lab.field("Nodes")).to_have_attribute("aria-invalid", "true")
    lab.picture("form-problem")
    lab.fill({"Nodes": "1", "Queue": "pair", "Flavor": "carded"})
    expect(lab.dialog).to_contain_text("pair: 0 of 2 nodes in use · 0 of 0 nvidia.com/gpu free")
    lab.fill({"Flavor": ""})
    expect(problem).to_be_empty()

    for fold in ("Framework", "Image", "Output"):
        lab.unfold(fold)
    go = hub.folder / "go"
    command = f"until rm {go} 2>&-; do sleep .1; done; [ $XZ_ATTEMPT = 1 ] || kill -9 $$ # {{it's}}"
    lab.press(lab.dialog, "Add a variable")
    lab.fill({"Run as": "shell", "Shell command": command, "Name": "told", "Time limit": "1h"})
    lab.fill({"Variable name": "NOTE", "Variable value": "$a 'b'", "Save output as model": "made"})
    line = lab.field("The same from a notebook").inner_text()
    lab.accept("Start")
    request = training.parse(split(line.removeprefix("%xz_train "), {}))
    assert request.hands_off and request.workdir == hub.root
    typed = vars(request.spec)
    spec = hub.task("told")["spec"]
    assert typed | {"program": vars(typed["program"]), "image": "host"} == spec
    assert (spec["program"]["target"], spec["env"]) == (command, {"NOTE": "$a 'b'"})

    lab.show("Compute")
    lab.press(lab.card("pair"), "pair")
    expect(lab.view.get_by_role("row", name="told")).to_contain_text("Running")
    lab.picture("queue")
    with lab.page.expect_response(lambda got: re.search(r"which=active&?\d*$", got.url)):
        lab.tab.click()  # the news comes with the sidebar closed
    go.touch()
    expect(lab.toast("told recovered")).to_be_visible()
    go.touch()
    expect(lab.toast("told succeeded")).to_be_visible()
    lab.picture("notifications")
    lab.page.locator(".Toastify__toast", has_text="succeeded").get_by_text("Show").click()
    expect(lab.view.locator("h2")).to_have_text("told")


@pytest.mark.slow
def test_a_million_lines_and_a_thousand_tasks_stay_a_few_in_the_page(lab, hub):
    hub.xz("train", "--name=long", "--submit", "--wait", "--shell", "echo begun", cwd=hub.root)
    lengthen_log(hub, (f"n{n} {MARKUP * (n == 123)}" for n in range(10**6)))
    copy_task(hub, "long", 1000)
    lab.command("Show Tasks")
    expect(lab.sidebar.get_by_role("article")).to_have_count(50)
    lab.sidebar.get_by_label("Search tasks").fill("run-999")
    expect(lab.sidebar.get_by_role("article")).to_have_count(1)
    lab.sidebar.get_by_label("Search tasks").fill("long")
    lab.press(lab.card("long"), "long")
    log = lab.view.get_by_role("log")

    def numbers():
        return [int(n) for n in re.findall(r"n(\d+) ", log.inner_text())]

    def scroll(pixels, until):
        """The page always holds a run of lines with no gap, and a bounded one."""

        def step():
            log.evaluate("(log, by) => log.scrollBy(0, by)", pixels)
            shown = numbers()
            assert shown == list(range(shown[0], shown[0] + len(shown))) and len(shown) <= 4000
            return until(shown)

        wait_for(step, every=0.02)

    expect(log.get_by_text("n999999")).to_be_in_viewport()
    scroll(-3000, lambda shown: shown[0] < 997_000)
    assert numbers()[-1] < 999_999
    expect(lab.view.get_by_label("Follow")).not_to_be_checked()
    lab.press(lab.view, "First line")
    expect(log.get_by_text("begun")).to_be_in_viewport()
    scroll(3000, lambda shown: shown[-1] > 2500)
    lab.press(lab.view, "Last line")
    expect(log.get_by_text("n999999")).to_be_in_viewport()

    lab.view.get_by_label("Search the whole log").fill("ONERROR")
    expect(log.locator(".jp-xz-log-line")).to_have_text([f"node 0n123 {MARKUP}"])
    expect(log.locator("mark")).to_have_text("onerror")
    lab.picture("log-search")
    with lab.page.expect_download() as download:
        lab.view.get_by_role("link", name="Download log").click()
    assert download.value.path().read_text() == f"[node 0] n123 {MARKUP}\n"
    assert hub.xz("task", "logs", "long", "--search=N123 <").stdout == f"[node 0] n123 {MARKUP}\n"


@pytest.mark.slow
def test_a_machine_shows_its_sync_and_resolves_conflicts(lab, hub, tmp_path):
    with minio(tmp_path) as server:
        bucket = server.bucket()
        hub.xz("storage", "add", "lake", bucket.url, "--endpoint", server.endpoint, env=server.env)
        hub.api.call("POST", "machines", json={"name": "other", "ide": "vscode"})
        card(lab, "New Machine")
        lab.fill({"Name": "other"})
        expect(lab.dialog.locator(".jp-xz > [role=status]")).to_contain_text("other")
        lab.press(lab.dialog, "Add a mount")
        lab.fill({"Name": "both", "What to mount": "storage/lake"})
        lab.accept("Create")
        lab.start("both")
        lab.sidebar.get_by_label("Which machines").select_option("stopped")
        expect(lab.sidebar.get_by_role("article")).to_have_text([re.compile("other.*VS Code")])
        lab.sidebar.get_by_label("Which machines").select_option("all")
        lab.sidebar.get_by_label("Search").fill("BO")
        expect(lab.sidebar.get_by_role("article")).to_have_count(1)
        inside = lab.open("both")
        item = inside.page.locator(".jp-xz-status")
        expect(item).to_have_text("both: 1 mount, in sync")

        def clash(name):
            """A file that is open for writing is not uploaded, so the source's comes first."""
            path, mark = f"/work/mount/storage/lake/{name}", hub.folder / name
            wait = f"until [ -e {mark} ]; do sleep .1; done"
            sh(hub, "both", f"exec 3>{path}; printf mine >&3; ({wait}) >&- 2>&- &")
            bucket.write(name, b"theirs")
            mark.touch()

        for name, button in (("a.txt", "Keep mine"), ("b.txt", "Keep theirs")):
            clash(name)
            expect(item).to_have_text("both: Sync needs attention")
            item.get_by_role("button").click()
            expect(inside.card("both")).to_contain_text(f"storage/lake/{name} changed both")
            inside.picture("conflict")
            inside.press(inside.card("both"), button)
            inside.accept(button)
            expect(item).to_have_text("both: 1 mount, in sync")
        clash("c.txt")
        [copy] = wait_for(lambda: hub.machine("both")["sync"]["conflicts"])
        refused = hub.xz("machine", "sync", "both", "--keep-theirs", copy[:-1], check=False)
        assert "not among the conflict copies" in refused.stderr
        hub.xz("machine", "sync", "both", "--keep-mine", copy)
        assert bucket.read() == {"a.txt": b"mine", "b.txt": b"theirs", "c.txt": b"mine"}
        inside.page.close()
        hub.xz("machine", "stop", "both")
