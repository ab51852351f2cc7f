"""Waiting for a machine or task to reach a state."""

import time

from jupyter_xz.cli.output import Row, note
from jupyter_xz.client.connection import Connection


def await_state(api: Connection, path: str, current: Row, until: tuple[str, ...]) -> Row:
    """Poll `path`, saying what it waits for. With no `until`, give `current` at once."""
    said = ""
    while until and current["state"] not in until:
        if current["reason"] not in ("", said):
            note(said := current["reason"])
        time.sleep(0.1)
        current = api.call("GET", path)
    return current
