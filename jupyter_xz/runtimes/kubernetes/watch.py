"""A current copy of a namespace's objects of one kind, by list and watch."""

import threading
from typing import Any

from jupyter_xz.runtimes.kubernetes.api import Api, Expired, Json
from jupyter_xz.specs.errors import Outage, XzError

_FIRST_LIST_SECONDS = 8
_LONGEST_PAUSE = 4


class Watch:
    def __init__(self, api: Api, kind: str, **query: Any) -> None:
        self._api = api
        self._kind = kind
        self._query = query
        self._objects: dict[str, Json] = {}
        self._problem: str | None = f"The cluster has not listed its {kind} yet."
        self._tried = threading.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=f"xz-watch-{kind}", daemon=True).start()

    def objects(self, *, wait: bool = True) -> dict[str, Json]:
        """By name. It raises rather than give a copy that may be out of date."""
        self._tried.wait(_FIRST_LIST_SECONDS if wait else 0)
        if problem := self._problem:
            raise Outage(problem)
        return self._objects.copy()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        pause = 0.25
        while not self._closed.is_set():
            try:
                listed = self._api.list(self._kind, **self._query)
                self._objects = {item["metadata"]["name"]: item for item in listed["items"]}
                self._problem, pause = None, 0.25
                self._tried.set()
                self._follow(listed["metadata"]["resourceVersion"])
            except Expired:
                pass
            except XzError as error:
                self._problem, pause = error.message, min(2 * pause, _LONGEST_PAUSE)
                self._tried.set()
            self._closed.wait(pause)

    def _follow(self, version: str) -> None:
        while not self._closed.wait(0.05):
            for change, item in self._api.watch(self._kind, version, **self._query):
                version = item["metadata"]["resourceVersion"]
                if change == "DELETED":
                    self._objects.pop(item["metadata"]["name"], None)
                elif change != "BOOKMARK":
                    self._objects[item["metadata"]["name"]] = item
