"""Where the hub listens."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jupyter_xz.specs.errors import BadInput, XzError
from jupyter_xz.specs.paths import write_private, xz_home

API = "xz/api/v1/"
IDE = "xz/ide/"
VSCODE = "xz/vscode/"
TENSORBOARD = "xz/tensorboard/"
UNIX = "unix://"
TEAM_FILE = "team"  # in a home whose hub serves many users
LOGIN_FILE = "login.json"
_FILE = "hub.json"
_LOGIN_FORMAT = 1


@dataclass(kw_only=True)
class Address:
    url: str  # a server's base URL, or unix:// and a socket's path
    token: str = field(repr=False)

    @property
    def socket(self) -> str | None:
        return self.url.removeprefix(UNIX) if self.url.startswith(UNIX) else None


def named_address() -> Address | None:
    """The hub that `$XZ_URL` names, or else the one that the user has logged in to.

    Inside a machine or task it is the agent's relay.
    """
    if url := os.environ.get("XZ_URL", "").strip():
        return Address(url=url, token=os.environ.get("XZ_TOKEN", "").strip())
    try:
        found = json.loads((xz_home() / LOGIN_FILE).read_bytes())
        if found["format"] > _LOGIN_FORMAT:
            raise ValueError
        return Address(url=str(found["url"]), token=str(found["token"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        message = f"{xz_home() / LOGIN_FILE} cannot be read. Run `jupyter xz login` again."
        raise XzError(message) from None


def hub_url(typed: str) -> str:
    """A hub's base URL, from what a browser shows for it."""
    found = re.fullmatch(
        r"(https?://[^/@?#\s]+[^@?#\s]*?)(?:/lab(?:/.*)?|/login|/*)",
        typed.strip().partition("?")[0],
        re.I,
    )
    if not found:  # which is not repeated, since it may hold a password
        raise BadInput("Write the hub's address like https://xz.example.com.", field="url")
    return f"{found[1]}/"


def write_login(address: Address) -> None:
    xz_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    stored = {"format": _LOGIN_FORMAT, **asdict(address)}
    write_private(xz_home() / LOGIN_FILE, json.dumps(stored).encode())


def is_team_home(home: Path) -> bool:
    return (home / TEAM_FILE).exists()


@dataclass(kw_only=True)
class HubFile:
    """What a running hub leaves in its home, for its owner's eyes only."""

    format: int = 1
    pid: int
    socket: str
    key: str = field(repr=False)  # for the socket
    url: str  # of the Jupyter server that holds the hub
    token: str = field(repr=False)  # for that server

    @property
    def address(self) -> Address:
        return Address(url=UNIX + self.socket, token=self.key)

    def write(self, home: Path) -> None:
        write_private(home / _FILE, json.dumps(asdict(self)).encode())

    @staticmethod
    def remove(home: Path) -> None:
        (home / _FILE).unlink(missing_ok=True)

    @classmethod
    def read(cls, home: Path) -> "HubFile | None":
        try:
            found = json.loads((home / _FILE).read_bytes())
            # The file outlasts a reboot, after which anyone could make a socket of that name.
            ours = Path(found["socket"]).parent.lstat().st_uid == os.getuid()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        known = {name: found[name] for name in cls.__dataclass_fields__}
        return cls(**known) if ours else None
