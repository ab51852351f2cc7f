"""Which files of a folder count as its code."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from pathspec import GitIgnoreSpec, RegexPattern

from jupyter_xz.specs.errors import BadInput, TooLarge
from jupyter_xz.specs.paths import xz_home
from jupyter_xz.specs.units import format_size

MAX_BYTES = 512 * 2**20
MAX_FILES = 100_000
_IGNORE_FILES = (".gitignore", ".xzignore")  # the later one wins
_NEVER = {".git", "xz-runs", "__pycache__", ".ipynb_checkpoints"}


@dataclass
class _Rule:
    folder: Path
    pattern: RegexPattern
    folders_only: bool

    def names(self, path: Path, is_folder: bool) -> bool:
        """pathspec also matches all below a named folder, and marks that with a group."""
        found = self.pattern.match_file(path.relative_to(self.folder).as_posix())
        return bool(found and not found.match.lastgroup and (is_folder or not self.folders_only))


Rules = list[_Rule]


def snapshot_files(root: Path, extra: dict[str, Path]) -> dict[str, Path]:
    """What a hand-off carries, by relative name. `extra` goes in whatever the ignore files say."""
    files: dict[str, Path] = {}
    for path in code_files(root):
        files[path.relative_to(root).as_posix()] = _carried(path, root)
        if len(files) > MAX_FILES:
            raise TooLarge(
                f"The working folder {root} holds over {MAX_FILES:,} files. "
                "List data in .xzignore and mount it instead, or choose another --workdir."
            )
    files |= extra
    sizes = {name: path.lstat().st_size for name, path in files.items()}
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = sorted(sizes, key=lambda name: -sizes[name])[:5]
        raise TooLarge(
            f"The working folder {root} holds {format_size(total)}, and a hand-off takes at most "
            f"{format_size(MAX_BYTES)}. Largest: "
            + ", ".join(f"{name} ({format_size(sizes[name])})" for name in largest)
            + ". List them in .xzignore, or mount them as a dataset."
        )
    return files


def _carried(path: Path, root: Path) -> Path:
    """A relative link out of the folder would dangle in a task, unless it leads to a mount."""
    if not path.is_symlink() or path.readlink().is_absolute() or not path.exists():
        return path
    target, work = (
        Path(os.path.normpath(path.parent / path.readlink())),
        os.getenv("XZ_WORK", "/work"),
    )
    if any(map(target.is_relative_to, (root, Path(work, "mount"), Path(work, "share")))):
        return path
    if path.is_dir():
        raise BadInput(
            f"{path} links to {target}, which the task would not have. Give a --workdir that holds "
            "both, make the link absolute, or list it in .xzignore."
        )
    return path.resolve()


def code_files(root: Path) -> Iterator[Path]:
    """Files, links and empty folders, less ignored ones, other mounts, runs and environments."""
    apart = {Path(part.mountpoint) for part in psutil.disk_partitions(all=True)} | {xz_home()}
    folders = [(root, _inherited_rules(root))]
    while folders:
        folder, inherited = folders.pop()
        rules = inherited + _rules(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise BadInput(
                f"{folder} cannot be read: {error.strerror}. List it in .xzignore to go without."
            ) from error
        if not entries and folder != root:
            yield folder
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if entry.name in _NEVER or path in apart or _ignored(path, is_folder, rules):
                continue
            if is_folder:
                if not any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta")):
                    folders.append((path, rules))
            elif entry.is_symlink() or entry.is_file():
                yield path


def _rules(folder: Path) -> Rules:
    rules: Rules = []
    for file in (folder / name for name in _IGNORE_FILES):
        if os.path.isfile(file):
            try:
                lines = file.read_text("utf-8-sig").splitlines()
            except (ValueError, OSError) as error:
                raise BadInput(f"{file} must be UTF-8 text, one pattern a line: {error}") from error
            for line in lines:
                name = line.rstrip().removesuffix("/")
                slash = name != line.rstrip()
                with suppress(ValueError):  # to git too, a malformed pattern matches nothing
                    patterns = GitIgnoreSpec.from_lines([name if slash else line]).patterns
                    rules += [_Rule(folder, pattern, slash) for pattern in patterns]
    return rules


def _inherited_rules(root: Path) -> Rules:
    """The rules from above, within the repository, unless they ignore this very folder."""
    rules: Rules = []
    for folder in (root, *root.parents):
        if folder != root:
            rules = _rules(folder) + rules
        if (folder / ".git").exists():
            return [] if _ignored(root, True, rules) else rules
    return []


def _ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    return next(
        (bool(r.pattern.include) for r in reversed(rules) if r.names(path, is_folder)), False
    )
