"""The relays of a team's hub. A machine's page runs its owner's code, so it gets its own origin."""

import ipaddress
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from jupyter_server.base.handlers import JupyterHandler
from tornado import httputil, web

from jupyter_xz.server.relay import Relay
from jupyter_xz.server.streams import USER_HEADER
from jupyter_xz.server.team.identity import page_of, ticket
from jupyter_xz.specs.address import IDE, TENSORBOARD, VSCODE
from jupyter_xz.specs.errors import Conflict

PAGES = f"(?:{IDE}|{VSCODE}|{TENSORBOARD})"


class MemberRelay(Relay):
    """Tells the hub which user asks."""

    def vouch(self, headers: httputil.HTTPHeaders) -> None:
        headers[USER_HEADER] = quote(self.current_user.username)

    async def admit(self) -> None:
        await super().admit()
        if not self.token_authenticated and self.is_embedded_elsewhere():
            raise web.HTTPError(403, "Another site cannot make requests in your name.")


class ToPage(MemberRelay):
    """At the hub's own origin, a page is only a way to the page's origin."""

    def initialize(self, domain: str, **given: Any) -> None:  # type: ignore[override]
        super().initialize(**given)
        self._domain = domain

    async def forward(self, query: str) -> None:
        page = self.request.path.removeprefix(self.base_url).split("/")[2]
        host, port = httputil.split_host_and_port(self.request.host.lower())
        origin = f"{self.request.protocol}://xz-{page}.{self._domain_for(host)}"
        signed = urlencode({"token": ticket(self, page, self.current_user)})
        place = f"{self.request.path}{query}{'&' if query else '?'}{signed}"
        self.redirect(f"{origin}{f':{port}' if port else ''}{place}")

    def _domain_for(self, host: str) -> str:
        try:
            address = ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return host if host == "localhost" else self._domain or host
        if address.is_loopback or self._domain:
            return "localhost" if address.is_loopback else self._domain
        raise Conflict(
            "Each machine's page needs a host name of its own. Reach the hub by a name, or have "
            "an admin set --XzApp.page_domain."
        )


class AtPage(MemberRelay):
    """A page's origin serves that page alone, and sends a visitor to the hub for all else."""

    def initialize(self, hub_url: Callable[[], str], **given: Any) -> None:  # type: ignore[override]
        super().initialize(**given)
        self._hub_url = hub_url

    async def prepare(self) -> None:  # type: ignore[override]
        path = self.request.path.removeprefix(self.base_url)
        if path.startswith(tuple(f"{kind}{page_of(self)}/" for kind in (IDE, VSCODE, TENSORBOARD))):
            return await super().prepare()
        await JupyterHandler.prepare(self, _redirect_to_login=False)
        if self.request.method != "GET" or "text/html" not in self.request.headers.get(
            "Accept", ""
        ):
            raise web.HTTPError(403, "This address serves only one machine's or task's page.")
        return self.sign_in(self.query_to_pass())

    def sign_in(self, query: str) -> None:
        path = self.request.path.removeprefix(self.base_url).lstrip("/")
        self.redirect(self._hub_url() + path + query)
