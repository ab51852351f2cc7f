"""A team's hub, and its members at computers of their own."""

import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import websocket

from jupyter_xz.client.connection import Connection
from jupyter_xz.specs.address import API, Address, HubFile
from tests.support import wait_for
from tests.support.hub import Hub, new_hub
from tests.support.s3 import free_ports

PAGE = {"Accept": "text/html"}


class Member(Hub):
    """Has a home of their own, and reaches the hub only over HTTP."""

    url = token = None

    def __init__(self, folder, url, name, token):
        super().__init__(folder)
        self.url, self.name, self.token = url, name, token
        self.api = Connection(Address(url=url, token=token))
        self.headers = {"Authorization": f"token {token}"} if token else {}
        self.env |= {"XZ_URL": url, "XZ_TOKEN": token}

    def add(self, name, **spec):
        """As an admin."""
        token = self.api.call("POST", "users", json={"name": name, **spec})["token"]
        return Member(self.folder.parent / name, self.url, name, token)

    def ask(self, method, path, **request):
        """The reply as it is, to a request under the API."""
        return self.fetch(method, API + path, **request)

    def fetch(self, method, path, headers=None, **request):
        sent = self.headers | (headers or {})
        return httpx.request(
            method, self.url + path, headers=sent, timeout=120, trust_env=False, **request
        )

    def at_page(self, method, path, **request):
        """A request to the origin of the page that `path` is in."""
        return self.fetch(method, path, {"Host": page_host(self.url, path)}, **request)

    def socket(self, path):
        host = page_host(self.url, path)
        url = self.url.replace("http", "ws", 1) + path
        return websocket.create_connection(
            url, header=self.headers, host=host, origin=f"http://{host}", timeout=120
        )


def page_host(url, path):
    """Only browsers know that every name under localhost is loopback, so it goes in a header."""
    return f"xz-{path.split('/')[2]}.localhost:{urlsplit(url).port}"


@contextmanager
def serving(hub, *settings):
    """Run `hub` for a team, and give its admin."""
    hub.xz("shutdown")
    command = hub.command(
        "serve", "--team", "--ip=127.0.0.1", f"--port={free_ports(1)[0]}", *settings
    )
    with (log := hub.folder / "serve.log").open("w") as output:
        server = subprocess.Popen(command, env=hub.env, stdout=output, stderr=output)
    try:
        wait_for(lambda: HubFile.read(hub.home) or server.poll() is not None, what="the hub")
        assert server.poll() is None, log.read_text()
        name = hub.api.call("GET", "info")["user"]["name"]
        yield Member(hub.folder / "people" / name, hub.url, name, hub.token)
    finally:
        server.terminate()
        server.wait(60)
    assert "Traceback" not in log.read_text(), log.read_text()


@contextmanager
def new_team(folder, *settings, **options):
    with new_hub(folder, **options) as hub, serving(hub, *settings) as admin:
        admin.hub = hub
        yield admin
