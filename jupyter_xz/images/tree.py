"""Walk a folder tree, and tell what has changed in it since a baseline."""

import json
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_xz.specs.paths import write_private

FORMAT = 1
WHITEOUT = ".wh."
_MARKS_DELETION = f"in an image, a name that starts with {WHITEOUT} marks a deletion"
_CLOCK_TICK = 0.02  # file times come from a clock that moves in steps of up to 10 ms

# Given a path relative to the root, the reason to leave it out with all below it, or None.
Rule = Callable[[str], str | None]
# Mode, size, mtime, ctime, inode.
Stamp = tuple[int, int, int, int, int]


def stamp(status: os.stat_result) -> Stamp:
    # A program can set mtime but not ctime, which also moves on chmod, chown, link and setxattr.
    # Renaming a folder moves neither on the files in it, hence the inode. Overlay file systems
    # do not keep the inode numbers of folders.
    inode = 0 if stat.S_ISDIR(status.st_mode) else status.st_ino
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, inode


@dataclass
class Tree:
    entries: dict[str, Stamp] = field(default_factory=dict)  # a folder comes before its contents
    left_out: dict[str, str] = field(default_factory=dict)  # path: reason

    def is_folder(self, name: str) -> bool:
        return not name or (name in self.entries and stat.S_ISDIR(self.entries[name][0]))


@dataclass
class Changes:
    changed: list[str]  # new or altered, with the folders that lead to them
    deleted: list[str]  # only the top of a deleted tree


def scan(root: str, rule: Rule) -> Tree:
    """Stamp everything under `root`, following no link."""
    tree = Tree()
    folders = [""]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(os.path.join(root, folder)) as listing:
                children = sorted(listing, key=lambda child: child.name)
        except (FileNotFoundError, NotADirectoryError):
            if not folder:
                raise
            continue
        except PermissionError:
            tree.left_out[folder] = "cannot be read"
            continue
        for child in children:
            name = f"{folder}/{child.name}" if folder else child.name
            reason = _MARKS_DELETION if child.name.startswith(WHITEOUT) else rule(name)
            if reason is not None:
                tree.left_out[name] = reason
                continue
            try:
                status = child.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            except PermissionError:
                tree.left_out[name] = "cannot be read"
                continue
            if stat.S_ISSOCK(status.st_mode):
                continue
            tree.entries[name] = stamp(status)
            if stat.S_ISDIR(status.st_mode):
                folders.append(name)
    return tree


def baseline(root: str, rule: Rule) -> Tree:
    """Scan so that any edit made after the return shows in a later comparison."""
    tree = scan(root, rule)
    time.sleep(_CLOCK_TICK)
    return tree


def compare(before: Tree, now: Tree) -> Changes:
    changed = {name for name, seen in now.entries.items() if before.entries.get(name) != seen}
    # A layer can only link to its own files, so all names of a changed file go in.
    inodes = {seen for name in changed if not stat.S_ISDIR((seen := now.entries[name])[0])}
    changed.update(name for name, seen in now.entries.items() if seen in inodes)
    deleted = [
        name
        for name in before.entries
        if name not in now.entries
        and now.is_folder(parent(name))
        # What could not be looked at is unknown, not deleted.
        and name not in now.left_out
        and parent(name) not in now.left_out
    ]
    for name in set(map(parent, [*changed, *deleted])):
        while name and name not in changed:
            changed.add(name)
            name = parent(name)
    return Changes([name for name in now.entries if name in changed], deleted)


def parent(name: str) -> str:
    return name.rpartition("/")[0]


def store_tree(tree: Tree, path: Path) -> None:
    write_private(path, json.dumps({"format": FORMAT, "entries": tree.entries}).encode())


def load_tree(path: Path) -> Tree:
    entries = json.loads(path.read_bytes())["entries"]
    return Tree({name: tuple(seen) for name, seen in entries.items()})
