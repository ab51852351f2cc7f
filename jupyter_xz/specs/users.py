"""The users of a team's hub, and what they share."""

from dataclasses import dataclass, field
from typing import Literal

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_name
from jupyter_xz.specs.work import Access

Level = Literal["read", "write"]
Rights = Literal["read", "write", "own"]
MOST_NAMES = 1000


def check_names(names: list[str], field: str) -> None:
    if len(names) > MOST_NAMES:
        raise BadInput(f"Name at most {MOST_NAMES:,} {field}.", field=field)
    for name in names:
        check_name(name, field)


@dataclass(kw_only=True)
class UserSpec(Spec):
    name: str
    admin: bool = False
    urgent: bool = False  # may submit urgent tasks, as every admin may
    teams: list[str] = field(default_factory=list)  # a team exists while it has a member

    def __post_init__(self) -> None:
        check_name(self.name)
        check_names(self.teams, "teams")
        self.teams = sorted(set(self.teams))


@dataclass(kw_only=True)
class Token:
    id: str
    note: str
    created_at: str
    token: str | None = field(default=None, repr=False)  # only in the reply that makes it


@dataclass(kw_only=True)
class TokenSpec(Spec):
    note: str = ""  # what it is for

    def __post_init__(self) -> None:
        if len(self.note) > 200 or not self.note.isprintable():
            raise BadInput("A note is one line of at most 200 characters.", field="note")


@dataclass(kw_only=True)
class NewUser(UserSpec):
    token: str = field(repr=False)


@dataclass(kw_only=True)
class Sharing(Spec):
    """What others may do with something. The highest level that applies to a user counts."""

    access: Access = "private"  # for every user
    users: dict[str, Level] = field(default_factory=dict)
    teams: dict[str, Level] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_names(list(self.users), "users")
        check_names(list(self.teams), "teams")


@dataclass(kw_only=True)
class Owned:
    """Whose something is, as the user who asked sees it."""

    name: str
    owner: str
    ref: str  # how that user names it: NAME, or OWNER/NAME for another's
    rights: Rights  # that user's. An admin owns everything.


@dataclass(kw_only=True)
class AuditEntry:
    id: int
    time: str
    user: str
    through: str | None  # the machine or task that acted for the user
    action: str  # the route's operationId, like start_machine
    target: str  # like "machine OWNER/NAME"
    detail: str
