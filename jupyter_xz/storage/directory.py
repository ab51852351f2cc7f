"""A directory as a store: a local disk, NFS or a parallel file system."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import NotFound, Unavailable, XzError
from jupyter_xz.specs.paths import remove
from jupyter_xz.specs.storages import FileEntry, Listing
from jupyter_xz.storage import reading
from jupyter_xz.storage.base import (
    PAGE,
    Changed,
    Content,
    Head,
    Listed,
    explain,
    is_partial,
    some,
    write_at,
)
from jupyter_xz.storage.tree import FOLDER, Stamp, Tree


def _etag(stamp: Stamp) -> str:
    return "-".join(map(str, stamp))


class DirectoryStore:
    def __init__(self, root: str) -> None:
        self._root = Path(root)

    @contextmanager
    def _tree(self) -> Iterator[Tree]:
        try:
            tree = Tree(self._root, self._root)
        except OSError as error:
            raise Unavailable(f"{self._root} cannot be opened: {explain(error)}") from None
        with closing(tree):
            yield tree

    def list(self) -> dict[str, Listed]:
        with self._tree() as tree:
            scan = tree.scan()
        if scan.unknown:
            raise XzError(f"In {self._root}, these cannot be read: {some(scan.unknown)}.")
        return {
            path: Listed(_etag(stamp), stamp[1], stamp[2] / 1e9)
            for path, stamp in scan.entries.items()
            if stamp is not FOLDER or path in scan.empty
        }

    def children(self, cursor: str | None) -> Listing:
        try:
            names = sorted(name for name in os.listdir(self._root) if name.isprintable())
        except OSError as error:
            raise NotFound(f"{self._root} cannot be listed: {explain(error)}") from None
        names = [name for name in names if name > (cursor or "") and not is_partial(name)]
        entries = []
        with self._tree() as tree:
            for name in names[:PAGE]:
                if (stamp := tree.stamp(name)) is FOLDER:
                    entries.append(FileEntry(name=name, path=name, folder=True))
                elif stamp:
                    size, time = stamp[1], iso(stamp[2] / 1e9)
                    entries.append(
                        FileEntry(
                            name=name, path=name, folder=False, size_bytes=size, modified_at=time
                        )
                    )
        return Listing(entries=entries, cursor=names[PAGE - 1] if len(names) > PAGE else None)

    def head(self, key: str) -> Head | None:
        with self._tree() as tree:
            stamp = tree.stamp(key)
        if stamp is None or (stamp is FOLDER) != key.endswith("/"):
            return None
        return Head(_etag(stamp), stamp[1], stamp[0])

    def stream(self, key: str) -> tuple[Head, Iterator[bytes]]:
        if (head := self.head(key)) is None:
            raise NotFound(f"{self._root} has no file {key}.")

        def chunks() -> Iterator[bytes]:
            with (
                self._tree() as tree,
                tree.parent(key) as (folder, name),
                reading.read(name, folder, wait_for_close=False) as (content, _),
            ):
                if (content.size, content.mode) != (head.size, head.mode):
                    raise Changed(f"{key} changed while it was read.")
                yield from content.chunks()

        return head, chunks()

    def fetch(self, key: str, size: int, fd: int) -> Head:
        head, chunks = self.stream(key)
        write_at(fd, chunks)
        return head

    def put(self, key: str, content: Content, expect: str | None = None) -> str:
        def fill(fd: int) -> int:
            write_at(fd, content.chunks())
            return content.mode

        with self._tree() as tree:
            if key.endswith("/"):
                tree.make_folder(key)
                return _etag(FOLDER)
            with tree.draft(fill) as (draft, stamp):
                found = tree.stamp(key)
                if (found and _etag(found)) != expect:
                    raise Changed(f"{key} changed at the source meanwhile.")
                with tree.parent(key, create=True) as (folder, name):
                    os.replace(draft, name, dst_dir_fd=folder)
            return _etag(tree.stamp(key) or stamp)

    def clear(self) -> None:
        if not self._root.parent.is_dir():
            raise Unavailable(f"{self._root.parent} is missing. Is its file system mounted?")
        remove(self._root)
