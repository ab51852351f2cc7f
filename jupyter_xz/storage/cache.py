"""The cache of datasets that the tasks on one node share.

entries-UID/SOURCE/objects/  each file, and each unpacked archive, named from its key and ETag.
                             None is ever changed.
                  /index     the source's listing when it was last fetched
                  /used      its time orders eviction, and each task that uses it holds its lock
views/VIEW/                  what one task sees: hard links to the objects, which no update or
                             eviction can touch
"""

import fcntl
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from jupyter_xz.specs.errors import TooLarge, Unavailable, XzError
from jupyter_xz.specs.mounts import MountPlan
from jupyter_xz.specs.paths import remove
from jupyter_xz.specs.units import format_size
from jupyter_xz.storage.archives import Unpacker, folder_for, taken
from jupyter_xz.storage.base import (
    OUTAGE_SECONDS,
    Head,
    Listed,
    each,
    explain,
    name_for,
    open_store,
    printable,
    some,
)
from jupyter_xz.storage.changes import hidden_keys
from jupyter_xz.storage.locks import try_lock
from jupyter_xz.storage.torn import RESERVE

FORMAT = 1
_DOWNLOADS = 32
_RETRY_SECONDS = 2
_STEP = 64 << 20  # room is made for unpacked files this much at a time
_STALE_SECONDS = 86400  # for which a view outlasts its last node
Listing = dict[str, Listed]
T = TypeVar("T")


def view_folder(plan: MountPlan) -> Path:
    return Path(plan.folder, "views", plan.view)


class Cached:
    """One mount of one node. Nodes of a task on one computer share their view."""

    def __init__(self, plan: MountPlan, limit: int, zip_encoding: str | None) -> None:
        self.warnings: list[str] = []
        self._plan, self._limit, self._encoding = plan, limit, zip_encoding
        self._name = plan.mount.name
        self._view = view_folder(plan)
        # The kernel lets only a file's owner link to it.
        self._entries = Path(plan.folder, f"entries-{os.getuid()}")
        self._entry = self._entries / name_for(plan.source.endpoint, plan.source.url)
        self._objects = self._entry / "objects"
        self._held: list[BinaryIO] = []
        self._cancelled = threading.Event()
        self._progress: Callable[[str], None] = lambda text: None

    def open(self, progress: Callable[[str], None], *, refresh: bool) -> str | None:
        """Fill the view. Say what it took, unless another node had done it."""
        self._progress, ready = progress, _beside(self._view, "ready")
        for folder in (self._entry, self._view):
            folder.mkdir(parents=True, exist_ok=True)
        progress(f"Waiting for another task to fill the cache with {self._name}")
        with self._turn(self._entry / "filling"):
            self._hold(self._entry / "used")
            self._hold(_beside(self._view, "used"))
            self._objects.mkdir(exist_ok=True)
            if ready.exists():
                return None
            _clear_idle(self._view.parent, _STALE_SECONDS)
            try:
                news = self._fill(refresh)
            except XzError as error:  # the cause may be in the cache, and no longer at the source
                raise type(error)(" ".join([error.message, *self.warnings])) from None
            ready.touch()
        return news

    def _fill(self, refresh: bool) -> str:
        known = self._read_index()
        listing = self._choose(None if refresh else known)
        fetched = self._download(listing, known or {})
        if listing != known:
            self._write_index(listing)
        self._drop_all_but(listing)
        archives = [key for key in listing if self._plan.mount.unpack and folder_for(key)]
        unpacked = {key: self._unpack(key, listing[key]) for key in archives}
        self._progress(f"Linking {self._name} from the cache")
        _empty(self._view)
        self._link(listing, {key: tree for key, tree in unpacked.items() if tree})
        had = _beside(self._view, "used")
        digest = name_for(sorted((key, item.etag) for key, item in listing.items()))
        if had.read_text() not in ("", digest):
            self.warnings.append(f"{self._name} changed while this task waited for a node.")
        had.write_text(digest)
        files = sum(not key.endswith("/") for key in listing)
        size = format_size(sum(listing[key].size for key in fetched))
        return f"{self._name}: downloaded {len(fetched):,} of {files:,} files ({size})"

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self, *, for_good: bool = True) -> None:
        """A task that may only have been preempted keeps its view, while there is room."""
        for lock in self._held:
            os.utime(lock.fileno())
            lock.close()
        self._held.clear()
        if for_good:
            _clear(self._view)

    @contextmanager
    def _turn(self, path: Path) -> Iterator[None]:
        while not (lock := try_lock(path)):
            self._pause(0.1)
        with lock:
            yield

    def _hold(self, path: Path) -> None:
        self._held.append(lock := path.open("a+b"))
        fcntl.flock(lock, fcntl.LOCK_SH)
        os.utime(path)

    def _pause(self, seconds: float = 0) -> None:
        if self._cancelled.wait(seconds):
            raise Unavailable("The download was cancelled.")

    def _patiently(self, step: Callable[[], T]) -> T:
        """Repeat a step for as long as the bucket does not answer."""
        until = time.monotonic() + OUTAGE_SECONDS * self._plan.source.is_bucket
        while True:
            self._pause()
            try:
                return step()
            except Unavailable as error:
                if time.monotonic() >= until:
                    raise
                self._progress(f"Waiting for its storage. {error}")
            self._pause(_RETRY_SECONDS)

    def _choose(self, known: Listing | None) -> Listing:
        """The source as it is `known`, or else as it is."""
        self._progress(f"Comparing {self._name} with its source")
        store = open_store(self._plan.source)
        try:
            listing = self._patiently(store.list) if known is None else store.list()
        except XzError as error:
            if known is None:
                raise
            self.warnings.append(f"The cache of {self._name} may be out of date. {error}")
            return known
        if hidden := hidden_keys(listing, ()):
            self.warnings.append(f"In {self._name}, these keys cannot be files: {some(hidden)}.")
        listing = {key: item for key, item in listing.items() if key not in hidden}
        if known is None:
            return listing
        etags = [{(key, item.etag) for key, item in side.items()} for side in (known, listing)]
        if changed := {key for key, _ in etags[0] ^ etags[1]}:
            self.warnings.append(
                f"{len(changed):,} file(s) of {self._name} have changed since it was cached, and "
                f"this task has the old ones: {some(changed, 5)}. Add --refresh-cache to update it."
            )
        return known

    def _read_index(self) -> Listing | None:
        with suppress(FileNotFoundError, ValueError):
            if (index := json.loads((self._entry / "index").read_bytes()))["format"] == FORMAT:
                return {key: Listed(*item) for key, item in index["files"].items()}
        return None

    def _write_index(self, listing: Listing) -> None:
        os.sync()  # or a power cut could leave it naming empty files
        draft = self._entry / "index.new"
        draft.write_text(json.dumps({"format": FORMAT, "files": listing}))
        draft.replace(self._entry / "index")

    def _drop_all_but(self, listing: Listing) -> None:
        wanted = {name_for(key, item.etag) for key, item in listing.items()}
        size = sum(item.size for item in listing.values())
        for path in self._objects.iterdir():
            name, _, unpacked = path.name.partition("-")
            if name not in wanted:
                remove(path)
            elif unpacked:
                size += _size(path)
        (self._entry / "size").write_text(str(size))

    def _download(self, listing: Listing, known: Listing) -> list[str]:
        there = set(os.listdir(self._objects))
        files = {key: item for key, item in listing.items() if not key.endswith("/")}

        def is_there(key: str, item: Listed) -> bool:
            """What is in no index yet may have been cut short by a power cut."""
            return (name := name_for(key, item.etag)) in there and (
                known.get(key) == item or (self._objects / name).lstat().st_size == item.size
            )

        missing = [key for key, item in files.items() if not is_there(key, item)]
        names = {name_for(key, item.etag) for key, item in files.items()}
        trees = [name for name in there if name.rpartition("-")[0] in names]
        self._make_room(
            sum(_size(self._objects / name) for name in trees)
            + sum(f.size for f in files.values()),
            sum(files[key].size for key in missing),
        )
        store, done = open_store(self._plan.source), list[str]()

        def fetch(key: str) -> None:
            self._progress(f"Caching {self._name}: {len(done):,} of {len(missing):,} files")
            place = self._objects / name_for(key, files[key].etag)
            draft = place.with_suffix(".new")

            def download() -> Head:
                with draft.open("wb") as file:
                    return store.fetch(key, files[key].size, file.fileno())

            try:
                head = self._patiently(download)
            except (XzError, OSError) as error:
                raise XzError(f"{self._name}: {printable(key)}: {explain(error)}") from None
            if stat.S_ISLNK(head.mode):
                place.unlink(missing_ok=True)
                place.symlink_to(os.fsdecode(draft.read_bytes()))
                draft.unlink()
            else:
                draft.chmod(0o555 if head.mode & 0o100 else 0o444)
                draft.replace(place)
            done.append(key)

        each(fetch, missing, _DOWNLOADS)
        return missing

    def _unpack(self, key: str, item: Listed) -> Path | None:
        archive = self._objects / name_for(key, item.etag)
        tree = archive.with_name(f"{archive.name}-{name_for(self._encoding)[:8]}")
        if archive.is_symlink() or tree.exists():
            return None if archive.is_symlink() else tree
        self._progress(f"Unpacking {printable(key)}")
        before, written, room = _size(self._entry), 0, 0

        def grow(size: int) -> None:
            nonlocal written, room
            self._pause()
            if (written := written + size) > room:
                room = max(written, min(written + _STEP, self._limit - before))
                self._make_room(before + room, room - written + size)

        draft = self._entry / "unpacking"
        remove(draft)
        try:
            draft.mkdir()
            Unpacker(item.size, self._encoding, grow).unpack(archive, key, draft / "files")
            (draft / "size").write_text(str(written))
            os.sync()
            draft.rename(tree)
        finally:
            remove(draft)
            (self._entry / "size").write_text(str(before + written * tree.exists()))
        return tree

    def _make_room(self, size: int, more: int) -> None:
        """For this entry to have `size` bytes, of which `more` are not on the disk yet."""
        if size > self._limit:
            raise TooLarge(
                f"{self._name} needs over {format_size(self._limit)}, the size of the node's "
                "cache. Raise that, or mount it without :cache or :unpack."
            )
        with self._turn(self._entries / "evicting"):
            others = [e for e in self._entries.iterdir() if e != self._entry and _size(e)]
            others.sort(key=lambda entry: (entry / "used").stat().st_mtime)
            total = size + sum(map(_size, others))

            def lacking() -> int:
                free = shutil.disk_usage(self._entry).free - RESERVE
                return max(total - self._limit, more - free if more else 0)

            if lacking() > 0:  # their links would keep what is evicted on the disk
                _clear_idle(self._view.parent, 0)
            for entry in others:
                if lacking() > 0:
                    total -= _evict(entry)
            if lacking() > 0:
                raise TooLarge(
                    f"The node's cache lacks {format_size(lacking())} for {self._name}, with all "
                    "that no running task uses removed. Free some disk, or raise the cache's size."
                )
            (self._entry / "size").write_text(str(size))

    def _link(self, listing: Listing, unpacked: dict[str, Path]) -> None:
        for folder in {key.rpartition("/")[0] for key in listing}:
            (self._view / folder).mkdir(parents=True, exist_ok=True)
        for key, item in listing.items():
            if not key.endswith("/"):
                place = self._objects / name_for(key, item.etag)
                os.link(place, self._view / key, follow_symlinks=False)
        for key, tree in unpacked.items():
            if os.path.lexists(place := self._view / str(folder_for(key))):
                raise taken(key)
            shutil.copytree(tree / "files", place, symlinks=True, copy_function=os.link)


def _beside(view: Path, what: str) -> Path:
    return view.with_name(f"{view.name}.{what}")


def _size(folder: Path) -> int:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return int((folder / "size").read_text())
    return 0


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        remove(path)


def _evict(entry: Path) -> int:
    """Give the bytes that are freed, which is none if it is in use."""
    if not (filling := try_lock(entry / "filling")):
        return 0
    with filling:
        if not (used := try_lock(entry / "used")):
            return 0
        with used:
            size = _size(entry)
            for name in ("index", "objects", "size"):
                remove(entry / name)
            return size


def _clear(view: Path) -> None:
    """Empty a view that no node uses. Its folder stays, since a node may just have bound it."""
    with suppress(OSError):
        if lock := try_lock(_beside(view, "used")):
            with lock:
                _beside(view, "ready").unlink(missing_ok=True)
                _empty(view)
                if time.time() - os.fstat(lock.fileno()).st_mtime > _STALE_SECONDS:
                    view.rmdir()
                    _beside(view, "used").unlink()


def _clear_idle(views: Path, seconds: float) -> None:
    """Free what tasks that were stopped, and nodes that were killed, have left for that long."""
    for used in views.glob("*.used"):
        with suppress(FileNotFoundError):
            if time.time() - used.stat().st_mtime >= seconds:
                _clear(used.with_suffix(""))
