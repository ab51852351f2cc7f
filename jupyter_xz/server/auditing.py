"""The entry that a request leaves in the audit trail. It holds no body that may have a secret."""

import json
from dataclasses import asdict
from typing import Any

from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.sharing import Thing
from jupyter_xz.server.routing import Caller, Route
from jupyter_xz.specs.compute import Queue
from jupyter_xz.specs.saves import Save
from jupyter_xz.specs.users import Owned, Sharing, Token, UserSpec

_NAMING = ("kind", "name", "body")


def note(
    hub: Hub,
    caller: Caller,
    route: Route,
    arguments: dict[str, Any],
    thing: Thing | None,
    result: object,
) -> None:
    if not route.audited or arguments.get("dry_run"):
        return
    kind = getattr(result, "kind", None) if route.kind in ("image", "save") else None
    kind = kind or arguments.get("kind", route.kind)
    made = ""
    if isinstance(result, Owned):
        made = f"{kind} {result.owner}/{result.name}"
    elif isinstance(result, Save):
        made = f"{kind} {hub.user.name}/{result.name}"
    named = f"{kind} {arguments.get('name') or getattr(result, 'name', '')}".strip()
    target = str(thing or made or named)
    facts = {key: value for key, value in arguments.items() if key not in (*_NAMING, "spec")}
    facts |= _facts(result, arguments.get("body")) | {"made": made if made != target else None}
    detail = {key: value for key, value in facts.items() if value not in (None, "", [], {})}
    through = caller.through and f"{caller.through.kind} {caller.through.name}"
    text = json.dumps(detail, ensure_ascii=False) if detail else ""
    hub.audit.add(hub.user.name, through, route.function.__name__, target, text)


def note_visit(hub: Hub, machine_id: str) -> None:
    if machine := hub.machines.records.by_id(machine_id):
        hub.audit.add(hub.user.name, None, "open_machine", str(machine.thing), "")


def _facts(result: object, body: object) -> dict[str, Any]:
    """Those that decide who may do what."""
    if isinstance(result, Sharing):
        return asdict(result)
    if isinstance(result, UserSpec):
        return {"admin": result.admin, "urgent": result.urgent, "teams": result.teams}
    if isinstance(result, Queue):
        return {"users": result.users, "teams": result.teams}
    if isinstance(result, Token):
        return {"id": result.id}
    access = body.get("access") if isinstance(body, dict) else getattr(body, "access", None)
    return {"access": access}
