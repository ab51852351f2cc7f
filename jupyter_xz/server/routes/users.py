"""Users, their tokens, and the audit trail."""

from typing import Annotated, Any

from pydantic import Field

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Router
from jupyter_xz.server.rules import ADMIN, ANYONE, SELF
from jupyter_xz.specs.users import AuditEntry, NewUser, Token, TokenSpec, UserSpec

router = Router()


@router.get("/users", ANYONE)
def list_users(hub: Hub) -> list[UserSpec]:
    """List the users, with their teams."""
    return hub.users.every()


@router.post("/users", ADMIN, status=201)
def add_user(hub: Hub, body: UserSpec) -> NewUser:
    """Add a user. The reply has their first token, which is not shown again."""
    return hub.users.add(body)


@router.get("/users/{name}", ANYONE)
def show_user(hub: Hub, name: str) -> UserSpec:
    """Show a user."""
    return hub.users.show(name)


@router.patch("/users/{name}", ADMIN)
def edit_user(hub: Hub, name: str, body: dict[str, Any]) -> UserSpec:
    """Replace a user's permissions or teams."""
    return hub.users.edit(name, body)


@router.delete("/users/{name}", ADMIN)
def delete_user(hub: Hub, name: str) -> None:
    """Delete a user who owns nothing."""
    hub.users.delete(name)


@router.get("/users/{name}/tokens", SELF)
def list_tokens(hub: Hub, name: str) -> list[Token]:
    """List a user's tokens, without their values."""
    return hub.users.tokens(name)


@router.post("/users/{name}/tokens", SELF, status=201)
def add_token(hub: Hub, name: str, body: TokenSpec) -> Token:
    """Make a token. Its value is not shown again."""
    return hub.users.new_token(name, body.note)


@router.delete("/users/{name}/tokens/{id}", SELF)
def revoke_token(hub: Hub, name: str, id: str) -> None:
    """Revoke a token, and sign out the browsers that used it."""
    hub.users.revoke(name, id)


@router.get("/audit", ANYONE)
def read_audit(
    hub: Hub,
    user: str = "",
    target: str = "",
    before: Annotated[int, Field(ge=0, le=2**53)] | None = None,
    limit: Annotated[int, Field(ge=1, le=10_000)] = 100,
) -> list[AuditEntry]:
    """List who did what, newest first. `target` is any part of one, and `before` an entry's id."""
    return hub.audit.page(hub.user, user, target, before, limit)
