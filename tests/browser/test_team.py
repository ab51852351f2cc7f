"""A team's hub in a browser: at its own address, and from a JupyterLab that is logged in to it."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.boards import write_events
from tests.support.browser import PATIENCE, Lab, in_lab, picture, watched
from tests.support.hub import Hub
from tests.support.s3 import free_ports
from tests.support.team import new_team
from tests.support.vscode import NO_GALLERY, Code, with_code_server
from tests.support.work import lines, machine, sh, write

# Run in a machine's page, as its owner's own code would be.
ACT_AS_THE_VISITOR = """async ([hub, other]) => {
    const attempts = [
        [hub + 'xz/api/v1/info', {}],
        [other + 'api/contents', {}],
        ['/xz/api/v1/info', {}],
        [hub + 'xz/api/v1/users/visitor/tokens', { method: 'POST', mode: 'no-cors', body: '{}' }],
        [other + 'api/terminals', { method: 'POST', mode: 'no-cors', body: '{}' }],
    ];
    const read = ([url, how]) =>
        fetch(url, { credentials: 'include', ...how }).then(reply => reply.ok, () => false);
    const socket = new Promise(resolve => {
        const made = new WebSocket(other.replace('http', 'ws') + 'api/events/subscribe');
        made.onopen = () => resolve(true);
        made.onerror = () => resolve(false);
    });
    return Promise.all([...attempts.map(read), socket]);
}"""


@pytest.fixture(scope="module")
def admin(browser, tmp_path_factory):
    with new_team(tmp_path_factory.mktemp("team")) as admin:
        yield admin


def sign_in(page, token):
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()


@contextmanager
def signed_in(browser, admin, token):
    with watched(browser, admin) as context:
        (page := context.new_page()).goto(admin.url)
        picture(page, "team-sign-in")
        sign_in(page, token)
        yield Lab(page)


def test_an_admin_adds_a_user_who_is_shared_a_dataset(browser, admin):
    admin.xz("dataset", "add", "corpus", write(admin.folder / "corpus", {"a.txt": "a"}))
    with signed_in(browser, admin, admin.token) as lab:
        lab.picture("team-welcome")
        lab.show("Team")
        lab.press(lab.sidebar, "Users")
        lab.press(lab.view, "Add a user")
        lab.fill({"Name": "ann", "Teams": "vision"})
        lab.press(lab.dialog, "Add")
        expect(lab.field("Token")).to_contain_text("xz_")
        token = lab.field("Token").inner_text()
        lab.picture("team-token")
        lab.press(lab.dialog, "Close")
        expect(lab.view.get_by_role("row", name="ann")).to_contain_text("vision")
        lab.picture("team-users")
        lab.show("Library")
        lab.more("corpus", "Share…")
        lab.press(lab.dialog, "Add a team")
        lab.fill({"Team": "vision"})
        lab.picture("team-share")
        lab.accept("Save")
        lab.show("Team")
        lab.press(lab.sidebar, "Audit trail")
        expect(lab.view).to_contain_text(f"dataset {admin.name}/corpus")
        lab.picture("team-audit")
    with signed_in(browser, admin, token) as lab:
        lab.show("Library")
        expect(lab.sidebar).to_contain_text("corpus")
        lab.picture("team-library")
        lab.show("Tasks")
        lab.press(lab.sidebar, "Start training")
        lab.unfold("Priority")
        expect(lab.dialog).to_contain_text("No queue is open to you")
        expect(lab.dialog).not_to_contain_text(re.compile("urgent", re.I))
        lab.picture("team-task-form")
        lab.press(lab.dialog, "Cancel")
        lab.show("Team")
        lab.picture("team-page")
        lab.sidebar.get_by_text("Sign out").click()
        expect(lab.page.get_by_label("Your token")).to_be_visible()
        assert lab.page.request.get(f"{admin.url}xz/api/v1/info").status == 403


def test_a_machines_page_cannot_act_as_its_visitor(browser, admin):
    visitor = admin.add("visitor", admin=True)
    with (
        machine(admin, "theirs"),
        machine(visitor, "mine"),
        signed_in(browser, admin, visitor.token) as lab,
    ):
        lab.show("Machines")
        mine, theirs = lab.open("mine"), lab.open(f"{admin.name}/theirs")
        lab.picture("team-machines")
        assert re.match(r"http://xz-\w+\.localhost:\d+/xz/ide/\w+/lab", theirs.page.url)
        theirs.new_notebook()
        assert theirs.run("import os; print(os.environ['XZ_MACHINE'])") == "theirs\n"
        theirs.show("Team")
        expect(theirs.sidebar).to_contain_text(f"Signed in as {admin.name}")
        theirs.picture("team-inside")
        other = mine.page.url.partition("lab")[0]
        cookies = lab.page.context.storage_state()
        unwatched = browser.new_context(storage_state=cookies)
        (page := unwatched.new_page()).goto(theirs.page.url.partition("lab")[0] + "api")
        page.goto(other + "lab")
        assert page.evaluate(ACT_AS_THE_VISITOR, [other + "absent/", other])[1::4] == [True, True]
        page.goto(theirs.page.url)
        assert page.evaluate(ACT_AS_THE_VISITOR, [admin.url, other]) == [False] * 6
        unwatched.close()
        assert len(visitor.json("user", "tokens")) == 1
        assert (
            visitor.at_page("GET", visitor.machine("mine")["ide_path"] + "api/terminals").json()
            == []
        )
        assert (
            admin.json("audit", "--user=visitor", "--target=theirs")[0]["action"] == "open_machine"
        )
        for tab in (mine, theirs):
            tab.page.close()


@pytest.mark.slow
def test_a_task_is_uploaded_at_the_hubs_own_address(browser, admin, tmp_path):
    write(tmp_path, {"fit.py": "print('uploaded')"})
    with signed_in(browser, admin, admin.token) as lab:
        lab.show("Tasks")
        lab.press(lab.sidebar, "Start training")
        lab.dialog.locator("input[type=file]").first.set_input_files(tmp_path / "fit.py")
        lab.fill({"Script": "fit.py", "Name": "sent"})
        lab.picture("team-upload")
        lab.accept("Start")
        lab.expect_state("sent", "Succeeded")
        expect(lab.view.get_by_role("log")).to_contain_text("uploaded")


@pytest.mark.slow
def test_a_logged_in_jupyterlab_hands_off_its_own_files_and_opens_pages(browser, admin, tmp_path):
    cy, laptop, (port,) = admin.add("cy", admin=True), Hub(tmp_path), free_ports(1)
    laptop.xz("login", admin.url, input=cy.token)
    own = SimpleNamespace(url=f"http://127.0.0.1:{port}/base/")
    options = f"--port={port}", "--ip=127.0.0.1", "--IdentityProvider.token=own"
    ready = lambda _: "running at" in (tmp_path / "lab.log").read_text()  # noqa: E731
    with in_lab(laptop, *options, ready=ready), watched(browser, own, [admin.url]) as context:
        write(laptop.root, {"fit.py": "print('from the laptop')"})
        write_events(laptop.root / "board", [0.5, 0.25])
        (page := context.new_page()).goto(f"{own.url}lab?token=own")
        lab = Lab(page)
        lab.file("fit.py").click()
        lab.show("Tasks")
        lab.press(lab.sidebar, "Start training")
        lab.fill({"Name": "own"})
        lab.picture("team-own-folder")
        lab.accept("Start")
        lab.expect_state("own", "Succeeded")
        assert lines(cy, "own") == ["from the laptop"] and not (laptop.home / "hub.db").exists()
        cy.api.call("POST", "tasks/own/tensorboard", params={"log_dir": "board"})
        lab.press(lab.view, "TensorBoard")
        with context.expect_page() as opened:
            lab.view.get_by_role("link", name="Open").click()
        expect(opened.value.locator("scalar-card")).to_contain_text("0.25")
        assert ".localhost:" in opened.value.url and "token" not in opened.value.url


@pytest.mark.slow
def test_a_logged_in_vs_code_hands_off_its_own_files(browser, admin, tmp_path):
    """A machine's code-server stands in for the desktop, once it has forgotten its machine."""
    di, laptop = admin.add("di", admin=True), Hub(tmp_path)
    laptop.xz("login", admin.url, input=di.token)
    server = f"{with_code_server()['XZ_TOOLBOX']}/code-server"
    forget = f"unset XZ_URL XZ_TOKEN XZ_MACHINE XZ_WORK; export XZ_HOME={laptop.home}"
    start = f'exec {server}/bin/node {server}/share/code-server/out/node/entry.js "$@"'
    write(tmp_path, {"bin/code-server": f"#!/bin/sh\n{forget}\n{start}\n"})
    (tmp_path / "bin/code-server").chmod(0o755)
    path = f"--env=PATH={tmp_path}/bin:{admin.env['PATH']}"
    with machine(admin, "desk", "--ide=vscode", path, NO_GALLERY), browser.new_page() as page:
        sh(admin, "desk", "mkdir job; echo 'import sys; print(sys.argv[1:])' > job/fit.py")
        page.set_default_timeout(PATIENCE)
        code = Code(page, admin.json("machine", "open", "desk")["url"] + "&folder=/work/cache")
        assert ".localhost:" in page.url
        code.view("Machines and training")
        expect(code.row(f"{admin.name}/desk")).to_contain_text("running")
        code.row("Start training").click()
        code.question.get_by_role("option", name="fit.py").click()
        code.answer("arguments of fit.py", "--nodes 'a b'")
        code.answer("number of nodes", "1")
        expect(page.locator(".panel .view-lines")).to_contain_text("['--nodes', 'a b']")
        assert di.json("task", "list", "--owner=di")[0]["spec"]["machine"] is None
