"""The extension in a server that JupyterHub spawned."""

import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.boards import write_events
from tests.support.browser import Lab, prefer, watched
from tests.support.hub import SCRIPTS, new_hub
from tests.support.s3 import free_ports
from tests.support.work import write

PROXY = Path(__file__).parents[2] / "node_modules/.bin/configurable-http-proxy"
CONFIG = """
    import os
    c.JupyterHub.bind_url = "http://127.0.0.1:{0}/base/"
    c.JupyterHub.hub_bind_url = "http://127.0.0.1:{1}"
    c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{2}"
    c.ConfigurableHTTPProxy.command = [{proxy!r}]
    c.JupyterHub.authenticator_class = "dummy"
    c.Authenticator.allow_all = True
    c.JupyterHub.spawner_class = "simple"
    c.SimpleLocalProcessSpawner.home_dir_template = os.getcwd() + "/{{username}}"
    c.Spawner.env_keep = list(os.environ)
    c.Spawner.args = ["--allow-root", "--LabApp.extension_manager=readonly"]
    c.Spawner.http_timeout = 120
"""


@pytest.fixture
def site(tmp_path):
    ports = free_ports(3)
    write(tmp_path, {"jupyterhub_config.py": CONFIG.format(*ports, proxy=str(PROXY))})
    url = f"http://127.0.0.1:{ports[0]}/base/"

    def answers():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}hub/login", trust_env=False).is_success

    with new_hub(tmp_path) as hub:
        quiet = {"fetchNews": "false", "checkForUpdates": False}
        prefer(hub, "apputils-extension/notification", quiet)
        server = subprocess.Popen([SCRIPTS / "jupyterhub"], cwd=tmp_path, env=hub.env)
        try:
            wait_for(answers)
            yield SimpleNamespace(url=url, hub=hub)
        finally:
            server.terminate()
            server.wait(60)


@pytest.mark.slow
def test_machines_tasks_and_their_pages_work_under_its_base_url(browser, site, tmp_path):
    write(tmp_path / "ann", {"fit.py": "print('fitted')"})
    write_events(tmp_path / "ann/board", [0.5, 0.25])
    with watched(browser, site) as context:
        page = context.new_page()
        page.goto(site.url)
        page.get_by_label("Username").fill("ann")
        page.get_by_label("Password").press("Enter")
        lab = Lab(page)
        assert page.url.startswith(f"{site.url}user/ann/lab")
        lab.show("Machines")
        lab.press(lab.sidebar, "New machine")
        lab.fill({"Name": "dev"})
        lab.accept("Create")
        lab.start("dev")
        inside = lab.open("dev")
        assert inside.page.url.startswith(f"{site.url}user/ann/xz/ide/")
        inside.new_notebook()
        assert inside.run("import os; print(os.environ['XZ_MACHINE'])") == "dev\n"
        assert inside.run("print([k for k in os.environ if 'JUPYTERHUB' in k])") == "[]\n"
        inside.show("Machines")
        inside.expect_state("dev", "Running")

        site.hub.xz(
            "train", "--name=fit", "--submit", "--log-dir=board", "fit.py", cwd=tmp_path / "ann"
        )
        lab.page.bring_to_front()
        lab.show("Tasks")
        lab.expect_state("fit", "Succeeded")
        lab.press(lab.card("fit"), "fit")
        expect(lab.view.get_by_role("log")).to_contain_text("fitted")
        lab.press(lab.view, "TensorBoard")
        expect(lab.view.frame_locator("iframe").locator("scalar-card")).to_contain_text("0.25")
        lab.picture("jupyterhub")

        path = site.hub.machine("dev")["ide_path"]
        for there in ("xz/api/v1/machines", f"{path}api/contents"):
            assert httpx.get(f"{site.url}user/ann/{there}", trust_env=False).status_code == 403
