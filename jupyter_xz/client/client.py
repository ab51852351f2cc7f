"""`xz.Client`."""

from typing import Any

from jupyter_xz.client.connection import Connection
from jupyter_xz.client.task import Task
from jupyter_xz.specs.address import Address


class Client:
    """Talks to the hub at `url`, or else to the one that `jupyter xz` would use."""

    def __init__(self, url: str | None = None, token: str = "") -> None:
        self._api = Connection(Address(url=url, token=token) if url else None)

    def machines(self) -> list[dict[str, Any]]:
        return list(self.request("GET", "machines"))

    def tasks(self) -> list[Task]:
        """Newest first."""
        return [Task(task["ref"], self._api) for task in self.request("GET", "tasks")]

    def task(self, name: str) -> Task:
        task = Task(name, self._api)
        task.show()  # raises if there is none
        return task

    def request(self, method: str, path: str, json: Any = None, **params: Any) -> Any:
        """Call any route of the REST API, such as `request("POST", "machines/dev/start")`."""
        return self._api.call(method, path, json=json, params=params)
