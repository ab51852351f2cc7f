"""Signing in with a personal token. A cookie holds the token's id, so revoking it signs out."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jupyter_server.auth.identity import IdentityProvider, User
from tornado import web
from traitlets import Unicode

from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.users import token_hash

PAGE_HOST = r"xz-([0-9a-f]{16})\..+"
_TICKET_DAYS = 60 / 86400


@dataclass
class Member(User):
    token_id: str = ""


def page_of(handler: web.RequestHandler) -> str | None:
    """The id of the machine or task whose own origin was asked."""
    found = re.fullmatch(PAGE_HOST, handler.request.host_name)
    return found[1] if found else None


def ticket(handler: web.RequestHandler, page: str, member: Member) -> str:
    """A token that lasts a minute, and only for that page."""
    return handler.create_signed_value(f"xz-ticket-{page}", member.token_id).decode()


class TeamIdentity(IdentityProvider):
    """Its `token` is empty, since Jupyter writes that into pages that every user gets."""

    owners_token = Unicode().tag(config=True)
    hub: Callable[[], Hub]

    def get_cookie_name(self, handler: web.RequestHandler) -> str:
        """The name is signed with the value, so a page's cookie is of no use elsewhere."""
        return f"xz-page-{page}" if (page := page_of(handler)) else super().get_cookie_name(handler)

    async def get_user_token(self, handler: web.RequestHandler) -> Member | None:
        token, page = self.get_token(handler) or "", page_of(handler)
        if page and (signed := handler.get_signed_cookie(f"xz-ticket-{page}", token, _TICKET_DAYS)):
            return self.user_from_cookie(signed.decode())
        return self._by_token(token)

    def process_login_form(self, handler: web.RequestHandler) -> Member | None:
        return self._by_token(handler.get_body_argument("password", ""))

    def user_to_cookie(self, user: Any) -> str:
        return str(user.token_id)

    def user_from_cookie(self, cookie_value: str) -> Member | None:
        hub = self.hub()
        name = hub.owner if cookie_value == self._own_id else hub.users.holder(cookie_value)
        return Member(name, token_id=cookie_value) if name else None

    @property
    def _own_id(self) -> str:
        return f"server-{token_hash(self.owners_token)[:8]}"

    def _by_token(self, token: str) -> Member | None:
        if secrets.compare_digest(token_hash(token), token_hash(self.owners_token)):
            return self.user_from_cookie(self._own_id)
        key = token and self.hub().users.token_id(token)
        return self.user_from_cookie(key) if key else None
