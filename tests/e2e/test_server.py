"""The hub inside JupyterLab: who gets in, and what passes through."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import websocket

import jupyter_xz as xz
from jupyter_xz.specs.address import HubFile
from tests.support import wait_for
from tests.support.hub import SCRIPTS, new_hub
from tests.support.ide import Ide
from tests.support.work import machine, sh

TOKEN = "a-token-for-tests"


@contextmanager
def jupyterlab(hub, name):
    """A real JupyterLab under a base URL, and its address."""
    log = hub.folder / f"{name}.log"
    command = [SCRIPTS / "jupyter-lab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", f"--ServerApp.base_url=/user/{name}/"]
    with log.open("w") as output:
        env = hub.env | {"JUPYTER_TOKEN": TOKEN}
        server = subprocess.Popen(command, cwd=hub.folder, env=env, stderr=output)
    try:
        pattern = rf"http://127.0.0.1:\d+/user/{name}/"
        yield wait_for(lambda: re.search(pattern, log.read_text()))[0]
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with new_hub(tmp_path_factory.mktemp("lab")) as hub, jupyterlab(hub, "ada") as url:
        assert wait_for(lambda: HubFile.read(hub.home)).url == url
        with machine(hub, "dev"):
            yield hub


def get(url, token=TOKEN, **options):
    return httpx.get(url, headers={"Authorization": f"token {token}"}, trust_env=False, **options)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "token wrong"}])
def test_every_route_refuses_a_request_without_the_token(lab, headers):
    paths = get(f"{lab.url}xz/api/v1/openapi.json").json()["paths"]
    requests = [
        (method, "xz/api/v1" + re.sub(r"\{\w+\}", "dev", path))
        for path, methods in paths.items()
        for method in methods
    ]
    assert len(requests) > 50
    ide = lab.machine("dev")["ide_path"]
    requests += [("GET", ide + path) for path in ("lab", "api/contents", "files/cache/x")]
    requests += [("POST", ide + path) for path in ("api/kernels", "api/terminals")]
    private = httpx.HTTPTransport(uds=lab.file.socket)
    for base, transport in ((lab.url, None), ("http://localhost/", private)):
        with httpx.Client(base_url=base, transport=transport, trust_env=False) as client:
            for method, path in requests:
                reply = client.request(method, path, headers=headers)
                assert reply.status_code == 403, (base, method, path)
    assert lab.machine("dev")["state"] == "running"


def test_an_options_request_gets_the_ides_answer(lab):
    assert Ide(lab, "dev").http.options("api/contents").status_code == 200


def test_a_websocket_needs_the_token_too(lab):
    ide = Ide(lab, "dev")
    name = ide.http.post("api/terminals").json()["name"]
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        websocket.create_connection(f"{ide.url.replace('http', 'ws', 1)}terminals/websocket/{name}")


def test_the_url_of_open_signs_in_and_the_cookie_is_no_use_to_another_site(lab):
    url, ide = lab.json("machine", "open", "dev")["url"], lab.machine("dev")["url"]
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        page = browser.get(url, headers={"Accept": "text/html"})
        assert f'"baseUrl": "{httpx.URL(ide).path}"' in page.text
        assert "token" not in str(page.url)
        assert browser.get(f"{ide}api/contents").status_code == 200
        elsewhere = {"Origin": "http://localhost:1"}
        terminals = browser.get(f"{ide}api/terminals").json()
        for target in (f"{ide}api/terminals", f"{lab.url}xz/api/v1/machines/dev/stop"):
            assert browser.post(target, headers=elsewhere).is_client_error
        assert len(browser.get(f"{ide}api/terminals").json()) == len(terminals)


def test_a_20_mb_kernel_message_arrives_whole_in_both_directions(lab):
    kernel, text = Ide(lab, "dev").kernel(), "0123456789" * 2_000_000
    request = kernel.send(f"display({{'text/plain': '{text}'[::-1]}}, raw=True)")
    shown = [c["data"]["text/plain"] for kind, c in kernel.replies(request) if "data" in c]
    assert shown == [text[::-1]]


def test_a_second_jupyterlab_relays_to_the_hub(lab):
    with jupyterlab(lab, "bob") as url:
        wait_for(lambda: get(f"{url}xz/api/v1/info").json()["pid"] == lab.file.pid)
        assert get(url + lab.machine("dev")["ide_path"] + "api/contents").status_code == 200
    assert lab.machine("dev")["state"] == "running"


def test_a_remote_hub_is_named_by_url_and_token(lab, tmp_path):
    assert [found["name"] for found in xz.Client(lab.url, TOKEN).machines()] == ["dev"]
    with pytest.raises(xz.XzError, match="refused the token"):
        xz.Client(lab.url, "wrong").machines()
    env = {"XZ_URL": lab.url, "XZ_TOKEN": TOKEN, "XZ_HOME": str(tmp_path / "unused")}
    assert sh(lab, "dev", "echo far", env=env) == "far"
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "Invalid JSON"),
        (b'{"name": "x", "cache": 1}', 400, 'no setting "cache"'),
        (b'{"name": []}', 400, "name"),
        (b'{"name": "dev"}', 409, "exists already"),
        (b" " * (5 << 20), 413, "at most 4 MiB"),
    ],
    ids=["cut short", "unknown field", "wrong type", "taken", "huge"],
)
def test_a_bad_request_is_refused_with_its_cause(lab, body, status, cause):
    headers = {"Authorization": f"token {TOKEN}"}
    url = f"{lab.url}xz/api/v1/machines"
    reply = httpx.post(url, content=body, headers=headers, trust_env=False, timeout=60)
    assert reply.status_code == status
    assert cause in reply.json()["message"]
