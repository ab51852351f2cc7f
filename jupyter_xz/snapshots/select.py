"""Which files of a folder count as its code."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil
from pathspec import GitIgnoreSpec

from jupyter_xz.specs.errors import BadInput, TooLarge
from jupyter_xz.specs.paths import xz_home
from jupyter_xz.specs.units import format_size

MAX_BYTES = 512 * 2**20
MAX_FILES = 100_000
_IGNORE_FILES = (".gitignore", ".xzignore")  # the later one wins
_NEVER = {".git", "xz-runs", "__pycache__", ".ipynb_checkpoints"}

Rules = list[tuple[Path, GitIgnoreSpec]]


def snapshot_files(root: Path, extra: dict[str, Path]) -> dict[str, Path]:
    """What a hand-off carries, by relative name. `extra` goes in whatever the ignore files say."""
    files: dict[str, Path] = {}
    for path in code_files(root):
        files[path.relative_to(root).as_posix()] = path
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
    rules = []
    for file in (folder / name for name in _IGNORE_FILES):
        if os.path.isfile(file):
            try:
                lines = file.read_text("utf-8-sig").splitlines()
                rules.append((folder, GitIgnoreSpec.from_lines(lines)))
            except (ValueError, OSError) as error:
                raise BadInput(f"{file} must be UTF-8 text, one pattern a line: {error}") from error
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
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + "/" * is_folder
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
