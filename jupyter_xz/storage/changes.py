"""Compares a folder, its source and their record. Nothing here touches either side."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from jupyter_xz.specs.storages import is_path
from jupyter_xz.storage.base import Listed
from jupyter_xz.storage.record import Base
from jupyter_xz.storage.tree import Scan, Stamp, ancestors

MANIFEST = "manifest.json"


@dataclass
class Changes:
    push: list[str] = field(default_factory=list)  # new or edited here
    delete: list[str] = field(default_factory=list)  # deleted here
    pull: list[str] = field(default_factory=list)  # new or edited there, and perhaps here too
    drop: list[str] = field(default_factory=list)  # deleted there


def hidden_keys(listing: Mapping[str, Listed], known: Container[str]) -> set[str]:
    """The keys that no folder can show. Of `x` and `x/y`, the one that is `known` stays."""
    hidden = {
        key
        for key, item in listing.items()
        if key not in known
        and (not is_path(key.removesuffix("/")) or (item.size and key[-1] == "/"))
    }
    parents = {key[: key.rfind("/") + 1] for key in listing if key not in hidden}
    for folder in {folder for parent in parents for folder in ancestors(parent)}:
        if folder in listing:
            below = (key for key in listing if key.startswith(f"{folder}/"))
            hidden.update(below if folder in known else [folder])
    return hidden


def is_damaged(stamp: Stamp | None, base: Base) -> bool:
    """Whether a power cut took the file's data: no write shortens a file and keeps its times."""
    return stamp is not None and stamp[1] < base.stamp[1] and stamp[2:] == base.stamp[2:]


def compare(scan: Scan, bases: Mapping[str, Base], listing: Mapping[str, Listed] | None) -> Changes:
    """With no listing, the source is taken to be as the record has it."""
    changes, local = Changes(), scan.entries
    for path, base in bases.items():
        stamp = local.get(path)
        listed = listing.get(path) if listing is not None else Listed(base.etag, 0, 0)
        if listed is None:
            changes.drop.append(path)
        elif listed.etag != base.etag and path[-1] != "/":
            changes.pull.append(path)
        elif stamp == base.stamp:
            if listed.modified > base.seen and path[-1] != "/":
                changes.pull.append(path)
        elif stamp is None:
            changes.delete.append(path)
        else:
            (changes.pull if is_damaged(stamp, base) else changes.push).append(path)
    listing = listing or {}
    changes.pull += [path for path in listing if path not in bases]
    changes.push += [
        path
        for path in local
        if path not in bases and path not in listing and (path[-1] != "/" or path in scan.empty)
    ]
    if scan.unknown:  # which is not the same as deleted
        for paths in (changes.delete, changes.pull, changes.drop):
            paths[:] = [path for path in paths if not is_within(path, scan.unknown)]
    return changes


def is_within(path: str, places: Container[str]) -> bool:
    return path in places or any(folder in places for folder in ancestors(path))


def clashing(paths: Iterable[str], others: Collection[str]) -> set[str]:
    """Those of `paths` that need a folder where one of `others` is a file, or the reverse."""
    if not others:
        return set()
    files = set(others)
    folders = {folder for other in others for folder in ancestors(other)}
    return {p for p in paths if p in folders or any(folder in files for folder in ancestors(p))}


def renames(deleted: Iterable[str], bases: Mapping[str, Base], scan: Scan) -> dict[str, str]:
    """The new path of each deleted file that only moved."""
    places = {(s[1], s[2], s[4]): path for path, s in scan.entries.items() if path[-1] != "/"}
    stamps = ((path, bases[path].stamp) for path in deleted)
    return {path: new for path, s in stamps if (new := places.get((s[1], s[2], s[4])))}


def is_manifest(path: str) -> bool:
    return path.rpartition("/")[2] == MANIFEST


def waves(paths: Iterable[str]) -> list[list[str]]:
    """Plain files first, then manifests from the deepest up, so each follows what it describes."""

    def rank(path: str) -> float:
        return -path.count("/") if is_manifest(path) else float("-inf")

    return [list(wave) for _, wave in groupby(sorted(paths, key=rank), rank)]
