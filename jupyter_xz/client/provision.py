"""`python -m jupyter_xz.client.provision JSON`: the Helm chart gives its hub a place to run work.

It runs after each install and upgrade, and leaves alone what the chart's values do not name.
"""

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any

from jupyter_xz.client.connection import Connection, segment
from jupyter_xz.specs.errors import Conflict, NotFound, Unavailable, XzError
from jupyter_xz.specs.storages import StorageSpec

Json = dict[str, Any]
_START_SECONDS = 900  # the hub's image may be on its way, and its volume too


def provision(hub: Connection, storage: Json, group: Json, keys: Json) -> None:
    """A storage, a group and a queue of the group's name."""
    if found := _find(hub, "storages", storage["name"]):
        wanted = StorageSpec(**storage, anonymous=True)
        if (found["url"], found["endpoint"]) != (wanted.url, wanted.endpoint):
            raise Conflict(
                f"The storage {wanted.name!r} is {found['url']} at {found['endpoint'] or 'AWS'}, "
                "and cannot move. Set bucket.url and bucket.endpoint back."
            )
        hub.call("POST", f"storages/{segment(wanted.name)}/keys", json=keys)
    else:
        hub.call("POST", "storages", json=storage | {"keys": keys})
    name = group["name"]
    if _find(hub, "groups", name):
        hub.call("PATCH", f"groups/{segment(name)}", json=group)
    else:
        hub.call("POST", "groups", json=group)
    if all(queue["group"] != name for queue in hub.call("GET", "queues")):
        hub.call("POST", "queues", json={"name": name, "group": name})


def _find(hub: Connection, kind: str, name: str) -> Any:
    with suppress(NotFound):
        return hub.call("GET", f"{kind}/{segment(name)}")
    return None


def main() -> None:
    hub, deadline = Connection(), time.monotonic() + _START_SECONDS
    keys = {key: os.environ[f"AWS_{key.upper()}"] for key in ("access_key_id", "secret_access_key")}
    while True:
        try:
            return provision(hub, keys=keys, **json.loads(sys.argv[1]))
        except XzError as error:
            # In an upgrade, the earlier hub may answer the first request and then end.
            if not isinstance(error, Unavailable) or time.monotonic() > deadline:
                sys.exit(f"Error: {error.message}")
            print(error.message, file=sys.stderr)
            time.sleep(2)


if __name__ == "__main__":
    main()
