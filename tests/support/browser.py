"""Chromium, and a real JupyterLab that holds the hub."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from jupyter_xz.specs.address import HubFile
from tests.support import require, wait_for
from tests.support.hub import SCRIPTS, new_hub

PATIENCE = 120_000  # ms
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
SERIOUS_FINDINGS = """async () => {
    const shown = [...document.querySelectorAll('.jp-xz')].filter(node => node.checkVisibility());
    const ours = shown.filter(node => node.closest('.jp-Dialog'));
    const include = document.querySelector('.jp-Dialog') ? ours : shown;
    const how = { resultTypes: ['violations'], iframes: false };
    const { violations } = include.length ? await axe.run({ include }, how) : { violations: [] };
    return violations
        .filter(({ impact }) => ['serious', 'critical'].includes(impact))
        .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary]);
}"""
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    require(path, "browser", "Run scripts/tools/browser.sh, or put chromium on PATH.")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def watched(browser, hub, also=(), **options):
    """A context that fails on an error in a console, or a request to another host."""
    usual = {"viewport": {"width": 1280, "height": 800}, "locale": "en-US"}
    context = browser.new_context(**usual | options)
    context.set_default_timeout(PATIENCE)
    origin, problems = hub.url.removesuffix("base/"), []

    def check_error(event):
        if "extensions/jupyter-xz/" in (event.error.stack or ""):
            problems.append(event.error.stack)

    def check_console(message):
        # Chromium itself logs each request that fails, such as a form's with bad input.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(f"{message.text} at {message.location['url']}")

    def check_request(sent):
        url = re.sub(r"//xz-\w+\.localhost:", "//127.0.0.1:", sent.url)  # a team's pages
        if url.startswith("http") and not url.startswith((origin, *also)):
            problems.append(sent.url)

    context.on("weberror", check_error)
    context.on("console", check_console)
    context.on("request", check_request)
    with closing(context):
        yield context
    assert not problems, problems


def prefer(hub, plugin, settings):
    """Set the user's preferences for one of JupyterLab's plugins."""
    folder = Path(hub.env["JUPYTER_CONFIG_DIR"], "lab/user-settings/@jupyterlab")
    (file := folder / f"{plugin}.jupyterlab-settings").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(settings))


@contextmanager
def lab_hub(folder):
    with new_hub(folder) as hub, in_lab(hub):
        yield hub


@contextmanager
def in_lab(hub, *more, ready=HubFile.read):
    """Run the hub inside `jupyter lab`, under a base URL. `hub.root` is its file browser's root."""
    hub.root = hub.folder / "root"
    hub.root.mkdir()
    prefer(hub, "apputils-extension/notification", {"fetchNews": "false", "checkForUpdates": False})
    options = [
        "--no-browser",
        "--allow-root",
        "--ServerApp.base_url=/base/",
        "--LabApp.extension_manager=readonly",
    ]
    with (hub.folder / "lab.log").open("w") as log:
        server = subprocess.Popen(
            [SCRIPTS / "jupyter-lab", *options, *more],
            cwd=hub.root,
            env=hub.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        wait_for(lambda: ready(hub.home) or server.poll() is not None, what="JupyterLab")
        assert server.poll() is None, (hub.folder / "lab.log").read_text()
        yield hub
    finally:
        server.terminate()  # a headless hub then adopts what still runs, and stops it
        server.wait(60)


class Lab:
    """One browser tab of JupyterLab, the hub's or a machine's."""

    def __init__(self, page):
        self.page = page
        self.sidebar = page.locator("#jupyter-xz-sidebar")
        self.dialog = page.locator(".jp-Dialog")
        self.view = page.locator(".jp-xz-tab:visible")
        self.tab = page.locator('li[data-id="jupyter-xz-sidebar"]')
        self.tab.wait_for()
        page.locator("#jupyterlab-splash").wait_for(state="detached")

    def show(self, title):
        """Go to a page of the sidebar."""
        if not self.sidebar.is_visible():
            self.tab.click()
        self.sidebar.get_by_role("tab", name=title).click()

    def card(self, name):
        return self.sidebar.get_by_role("article", name=name, exact=True)

    def press(self, within, label):
        within.get_by_role("button", name=label, exact=True).click()

    def menu(self, label):
        self.page.locator(".lm-Menu").get_by_text(label, exact=True).click()

    def more(self, name, action):
        self.press(self.card(name), f"More actions for {name}")
        self.menu(action)

    def field(self, label):
        return self.dialog.get_by_label(label, exact=True).last

    def fill(self, values):
        """Set the dialog's fields, by their labels."""
        for label, value in values.items():
            field = self.field(label)
            if field.evaluate("node => node.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)

    def unfold(self, label):
        self.dialog.locator("summary", has_text=label).click()

    def accept(self, label):
        """Press the dialog's button, and fail with its error if it shows one."""
        self.press(self.dialog, label)
        self.page.wait_for_function(
            "!document.querySelector('.jp-Dialog') || "
            "document.querySelector('.jp-Dialog .jp-xz > [role=alert]')"
        )
        assert not self.dialog.count(), self.dialog.get_by_role("alert").all_inner_texts()

    def expect_state(self, name, state):
        expect(self.card(name).locator(".jp-xz-state")).to_have_text(state)

    def start(self, name):
        self.show("Machines")
        self.press(self.card(name), "Start")
        self.expect_state(name, "Running")

    def open(self, name):
        with self.page.context.expect_page() as opened:
            self.card(name).get_by_role("link", name="Open").click()
        return Lab(opened.value)

    def file(self, name):
        """An entry of the file browser."""
        browser = self.page.locator("#filebrowser")
        if not browser.is_visible():
            self.page.locator('li[data-id="filebrowser"]').click()
        exactly = re.compile(f"^{re.escape(name)}$")
        return browser.locator(".jp-DirListing-itemText", has_text=exactly)

    def new_notebook(self):
        self.page.locator('.jp-LauncherCard[data-category="Notebook"]:visible').first.click()
        # JupyterLab drops a cell that is run before its kernel exists.
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("| Idle")

    def begin(self, source):
        """Run `source` in the notebook's last cell, and return that cell."""
        cells = self.page.locator(".jp-Notebook:visible .jp-CodeCell")
        cells.first.wait_for()
        cell = self.page.locator(
            f'.jp-Notebook:visible .jp-CodeCell[data-windowed-list-index="{cells.count() - 1}"]'
        )
        cell.locator(".cm-content").click()
        self.page.keyboard.insert_text(source)
        self.page.keyboard.press("Shift+Enter")
        return cell

    def output(self, cell):
        """What a cell printed, once it has ended."""
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        return cell.locator(".jp-OutputArea").inner_text()

    def run(self, source):
        return self.output(self.begin(source))

    def command(self, label):
        self.page.keyboard.press("Control+Shift+C")
        self.page.keyboard.insert_text(label)
        self.page.locator(".lm-CommandPalette-item", has_text=label).first.click()

    def toast(self, text):
        return self.page.locator(".jp-toast-message", has_text=text)

    def picture(self, name):
        """Check what our panels show with axe-core. With $SCREENSHOTS, keep a picture there."""
        picture(self.page, name)
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text())
        assert self.page.evaluate(SERIOUS_FINDINGS) == [], name


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
