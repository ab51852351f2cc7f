"""Run a command with a private `/work`, as an ordinary user.

    python sandbox.py EMPTY_FOLDER BINDS_AS_JSON COMMAND...

A mount point cannot be added to a folder that one does not own, so the root is rebuilt on a tmpfs
from binds of the host's entries. This file is run by its path and needs the standard library only.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE, MS_RELATIME = 1 << 17, 1 << 18, 1 << 19, 1 << 21
MNT_DETACH = 2
WORK = Path("/work")
SYSTEM = set(map(Path, ("/", "/etc", "/opt")))  # where not even root is left a mount point
libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, action: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{action}: {os.strerror(ctypes.get_errno())}")


def mount(source: Path | str, target: Path, flags: int, kind: bytes | None = None) -> None:
    result = libc.mount(os.fsencode(source), bytes(target), kind, ctypes.c_ulong(flags), None)
    check(result, f"mount {source} on {target}")


def make_read_only(target: Path) -> None:
    # A user namespace may not clear the flags that the host set, so they are repeated.
    have = os.statvfs(target).f_flag
    kept = have & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NODIRATIME)
    kept |= MS_RELATIME if have & os.ST_RELATIME else 0
    mount("none", target, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def enter_namespace() -> None:
    """Root needs no user namespace. Others keep their own ids in one, with rights until exec."""
    if libc.unshare(CLONE_NEWNS):
        uid, gid = os.getuid(), os.getgid()
        check(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "make a user namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    mount("none", Path("/"), MS_REC | MS_SLAVE)  # the host's later mounts arrive; ours stay in


def inside(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def mirror(root: Path, folder: Path, rebuilt: set[Path], covered: set[Path]) -> None:
    """Show the entries of the host's `folder`. Those in `rebuilt` can take new mount points."""
    source = folder.resolve()
    for name in os.listdir(source) if os.access(source, os.R_OK) else ():
        path, copy = folder / name, inside(root, folder / name)
        if path in rebuilt:
            copy.mkdir()
            mirror(root, path, rebuilt, covered)
        elif path in covered:
            continue
        elif path.is_symlink():
            copy.symlink_to(os.readlink(path) if source == folder else path.resolve())
        elif path.exists():
            copy.mkdir() if path.is_dir() else copy.touch()
            mount(path, copy, MS_BIND | MS_REC)


def build(root: Path, binds: list[tuple[Path, Path, bool]]) -> None:
    rebuilt, covered = {WORK}, set()
    for _, target, _ in binds:
        if target.is_relative_to(WORK):
            covered.add(target)
        elif not target.is_dir():
            nearest = next(parent for parent in target.parents if parent.exists())
            # Rebuilding a folder makes it read-only, which would ruin /tmp or a home folder.
            if nearest in SYSTEM or not os.access(nearest, os.W_OK):
                rebuilt |= {nearest, *nearest.parents}
    mount("tmpfs", root, 0, b"tmpfs")
    root.chmod(0o755)
    mount("none", root, MS_UNBINDABLE)  # or binding /tmp would copy it into itself
    mirror(root, Path("/"), rebuilt, covered)
    for source, target, read_only in sorted(binds, key=lambda bind: len(bind[1].parts)):
        point = inside(root, target)
        point.mkdir(parents=True, exist_ok=True)
        mount(source, point, MS_BIND | MS_REC)
        if read_only:
            make_read_only(point)
    mount("none", root, MS_PRIVATE)
    make_read_only(root)
    os.chdir(root)
    check(libc.pivot_root(b".", b"."), "pivot_root")
    check(libc.umount2(b".", MNT_DETACH), "detach the old root")
    os.chdir("/")


def main() -> None:
    root, listed, *command = sys.argv[1:]
    binds = []
    for source, path, read_only in json.loads(listed):
        target = Path(path)
        target = target if target.is_relative_to(WORK) else target.resolve()
        binds.append((Path(source), target, read_only))
    try:
        enter_namespace()
        build(Path(root), binds)
    except OSError as error:
        sys.exit(f"No private /work: {error}")
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
