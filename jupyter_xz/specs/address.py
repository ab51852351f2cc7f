"""Where the hub listens."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jupyter_xz.specs.paths import write_private

API = "xz/api/v1/"
IDE = "xz/ide/"
VSCODE = "xz/vscode/"
TENSORBOARD = "xz/tensorboard/"
UNIX = "unix://"
_FILE = "hub.json"


@dataclass(kw_only=True)
class Address:
    url: str  # a server's base URL, or unix:// and a socket's path
    token: str = field(repr=False)

    @property
    def socket(self) -> str | None:
        return self.url.removeprefix(UNIX) if self.url.startswith(UNIX) else None


def named_address() -> Address | None:
    """The hub that `$XZ_URL` names. Inside a machine or task it is the agent's relay."""
    if url := os.environ.get("XZ_URL", "").strip():
        return Address(url=url, token=os.environ.get("XZ_TOKEN", "").strip())
    return None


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
