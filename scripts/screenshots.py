"""`python -m scripts.screenshots [FOLDER]`: the manual's pictures, and every view in a FOLDER."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from playwright.sync_api import expect

from tests.support.browser import Lab, chromium, in_lab, prefer, watched
from tests.support.hub import new_hub
from tests.support.tour import furnish, walk
from tests.support.vscode import NO_GALLERY, Code, with_code_server
from tests.support.work import sh

PICTURES = Path(__file__).parents[1] / "docs/pictures"
KEPT = "Dark-en-task-curves"
LOOKS = [("Light", "en"), ("Dark", "en"), ("Light", "zh_CN")]
CELL = "%xz_train --name mlp train.py 5e-3"


def views(browser: Any, hub: Any, folder: Path | None) -> None:
    for theme, locale in LOOKS if folder else LOOKS[1:2]:
        with watched(browser, hub) as context:
            for view, lab in walk(context, hub, theme, locale):
                name = f"{theme}-{locale}-{view}"
                if folder:
                    lab.page.screenshot(path=folder / f"{name}.png")
                if name == KEPT:
                    lab.page.screenshot(path=PICTURES / "curves.png")
                    if not folder:
                        break


def notebook(page: Any, hub: Any) -> None:
    prefer(hub, "apputils-extension/themes", {})
    prefer(hub, "translation-extension/plugin", {})
    hub.xz("machine", "start", "dev")
    sh(hub, "dev", f"cp {hub.root}/train.py .")
    page.goto(hub.json("machine", "open", "dev")["url"])
    lab = Lab(page)
    lab.new_notebook()
    lab.show("Tasks")
    expect(lab.begin(CELL)).to_contain_text("step 325")
    page.screenshot(path=PICTURES / "notebook.png")
    lab.press(lab.card("dev"), "Start training")
    lab.fill({"Script": "train.py", "Arguments": "3e-3", "Nodes": "4"})
    expect(lab.dialog).to_contain_text("night: ")
    page.screenshot(path=PICTURES / "form.png")
    hub.xz("machine", "stop", "dev")


def vscode(page: Any, hub: Any) -> None:
    hub.xz("machine", "edit", "editor", "--dataset=corpus", NO_GALLERY)
    hub.xz("machine", "start", "editor")
    cell = {"cell_type": "code", "source": CELL, "metadata": {}, "outputs": []}
    book = {"nbformat": 4, "metadata": {"language_info": {"name": "python"}}, "cells": [cell]}
    (hub.root / "mlp.ipynb").write_text(json.dumps(book))
    sh(hub, "editor", f"cp {hub.root}/* .")
    code = Code(page, hub.json("machine", "open", "editor")["url"])
    code.view("Machines and training")
    expect(code.run_notebook("mlp.ipynb")).to_contain_text("mlp succeeded")
    page.screenshot(path=PICTURES / "vscode.png")


def main() -> None:
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        env = with_code_server() | {"HOME": folder, "XZ_KEEP_WARM": "0"}
        with new_hub(Path(folder), env=env) as hub, in_lab(hub):
            furnish(hub)
            views(browser, hub, Path(sys.argv[1]) if sys.argv[1:] else None)
            for scene in (notebook, vscode):
                page = browser.new_page(viewport={"width": 1280, "height": 800}, locale="en-US")
                page.set_default_timeout(120_000)
                scene(page, hub)
                page.close()


if __name__ == "__main__":
    main()
