"""Who may call a route. What depends on a request's body is checked by the hub."""

from enum import Enum, auto

from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.sharing import Thing
from jupyter_xz.specs.errors import Forbidden
from jupyter_xz.specs.users import Rights


class Rule(Enum):
    ANYONE = auto()  # who has signed in. Lists show only what that user can read.
    READ = auto()  # these three are rights on the thing that the path names
    WRITE = auto()
    OWN = auto()
    SELF = auto()  # the user whom the path names, or an admin, but no machine of theirs
    ADMIN = auto()


ANYONE, READ, WRITE, OWN, SELF, ADMIN = Rule
_RIGHTS: dict[Rule, Rights] = {READ: "read", WRITE: "write", OWN: "own"}


def enforce(rule: Rule, hub: Hub, through: Thing | None, kind: str, name: str) -> Thing | None:
    """Refuse the request, or give the thing that it is about. To a stranger there is none."""
    if rule in _RIGHTS:
        hub.grants.need(thing := hub.thing(kind, name), _RIGHTS[rule])
        return thing
    if rule is not ANYONE and through and hub.team:
        raise Forbidden(f"A {through.kind} may not do that. Ask from outside it.")
    if rule is ADMIN or (rule is SELF and name != hub.user.name):
        hub.user.need_admin("do that")
    return None
