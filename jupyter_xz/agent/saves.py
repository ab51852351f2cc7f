"""Start a node from its image, and write the layers and files that the hub turns into versions."""

import re
import shutil
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from jupyter_xz.agent.api import Takeover, sending
from jupyter_xz.agent.image_sources import Container, HostEnvironment, Source
from jupyter_xz.images.jobs import Job
from jupyter_xz.images.layers import Unsteady, write_layer
from jupyter_xz.images.picks import copy_picks, pick
from jupyter_xz.images.selection import Selection
from jupyter_xz.snapshots.archive import pack
from jupyter_xz.specs.errors import BadInput, NotFound
from jupyter_xz.specs.nodes import NodePlan
from jupyter_xz.specs.saves import STAGING

_ABANDONED_SECONDS = 120
_PASSES = 3
_MOST_NAMED = 5

Body = dict[str, Any]


@dataclass
class _Save:
    job: Job = field(default_factory=Job)
    result: Body = field(default_factory=dict)
    packages: set[str] | None = None
    polled: threading.Event = field(default_factory=threading.Event)


class Saves:
    def __init__(self, plan: NodePlan, environment: Path) -> None:
        self._plan = plan
        in_container = plan.image.runtime == "container"
        self._source: Source = (
            Container(plan) if in_container else HostEnvironment(plan, environment)
        )
        self._saves: dict[str, _Save] = {}
        self.routes: dict[str, Callable[[Body], object]] = {
            "save/change": lambda _: self._source.change(),
            "save/whole": self._whole,
            "save/fetch": self._fetch,
            "save/preview": self._preview,
            "save/start": self._start,
            "save/poll": self._poll,
            "save/end": self._end,
        }

    def open(self, progress: Callable[[str], None]) -> None:
        """A kept environment keeps its baseline too, so a save holds all that its image lacks."""
        source = self._source
        if isinstance(source, HostEnvironment):
            if not source.recorded:
                if self._plan.image.layers:
                    progress(f"Unpacking the image {self._plan.image.name}")
                source.lay_image()
                source.record()
        elif self._plan.machine:
            source.record()

    def warnings(self) -> list[str]:
        if not (self._plan.machine and self._source.recorded):
            return []
        if not (changes := self._source.unsaved()):
            return []
        more = f" and {len(changes) - _MOST_NAMED} more" if len(changes) > _MOST_NAMED else ""
        return [
            f"Package changes are not saved in an image: {', '.join(changes[:_MOST_NAMED])}{more}. "
            f"{self._source.fate}. `jupyter xz save image NAME --machine {self._plan.name}` "
            "saves them."
        ]

    def close(self) -> None:
        for save in list(self._saves.values()):
            save.job.cancelled.set()
        for key, save in list(self._saves.items()):
            # A finished save may still be on its way into the catalog.
            if save.job.ended.wait(5) and save.job.state != "succeeded":
                shutil.rmtree(self._staging(key), ignore_errors=True)

    def _select(self, body: Body) -> tuple[Selection, str | None]:
        if body.get("base_python") and isinstance(self._source, HostEnvironment):
            return self._source.select_with_host(body["base_python"]), self._whole(body)
        return self._source.select()

    def _whole(self, _: Body) -> str | None:
        return self._source.whole() if isinstance(self._source, HostEnvironment) else None

    def _fetch(self, body: Body) -> Takeover:
        """A save as a tar, for a hub that shares no folder with this node."""
        folder = self._staging(body["id"])
        return sending(pack({str(path.relative_to(folder)): path for path in folder.rglob("*")}))

    def _preview(self, body: Body) -> Body:
        if body["kind"] == "image":
            return asdict(self._select(body)[0].contents)
        return asdict(pick(body["kind"], self._paths(body), Job())[1])

    def _paths(self, body: Body) -> list[Path]:
        return [Path(body["root"], Path(path).expanduser()) for path in body["paths"]]

    def _staging(self, key: str) -> Path:
        if not re.fullmatch("[0-9a-f]+", key):
            raise BadInput(f"{key!r} is not the id of a save.")
        return Path(self._plan.folder, STAGING, key)

    def _start(self, body: Body) -> None:
        folder = self._staging(body["id"])
        folder.mkdir(parents=True)
        save = self._saves[body["id"]] = _Save()
        work = self._write_image if body["kind"] == "image" else self._write_files
        save.job.start(lambda: work(save, body, folder))
        threading.Thread(target=self._watch, args=(body["id"], save), daemon=True).start()

    def _write_image(self, save: _Save, body: Body, folder: Path) -> None:
        for left in reversed(range(_PASSES)):
            save.job.begin("Looking for changes")
            save.packages = self._source.installed()
            selection, software = self._select(body)
            save.result = {"contents": asdict(selection.contents)}
            save.job.begin("Writing the layer", selection.contents.size_bytes)
            owners = isinstance(self._source, Container)
            try:
                layer = write_layer(
                    selection.items, folder / "layer", save.job.advance, owners=owners
                )
            except Unsteady as error:
                if not left:
                    raise error.explain() from None
            else:
                save.result = save.result | {"layer": asdict(layer), "software": software}
                return

    def _write_files(self, save: _Save, body: Body, folder: Path) -> None:
        contents = copy_picks(body["kind"], self._paths(body), folder / "files", save.job)
        save.result = {"contents": asdict(contents)}

    def _poll(self, body: Body) -> Body:
        if not (save := self._saves.get(body["id"])):
            raise NotFound("The machine restarted or gave up this save. Save again.")
        save.polled.set()
        job = save.job
        job.ended.wait(0.2)
        keys = ("state", "reason", "done_bytes", "total_bytes")
        return {**{key: getattr(job, key) for key in keys}, "result": save.result}

    def _end(self, body: Body) -> None:
        if save := self._saves.pop(body["id"], None):
            save.job.cancelled.set()
            save.polled.set()
            save.job.ended.wait()
            if body.get("kept") and save.packages is not None:
                self._source.mark_saved(save.packages)
        shutil.rmtree(self._staging(body["id"]), ignore_errors=True)

    def _watch(self, key: str, save: _Save) -> None:
        """Clean up after a hub that died. A live one polls until it ends the save."""
        while key in self._saves and save.polled.wait(_ABANDONED_SECONDS):
            save.polled.clear()
        self._end({"id": key})
