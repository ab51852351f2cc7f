"""Saving a machine as an image, or files as a model or a code package."""

from dataclasses import dataclass, field
from typing import Literal

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.images import check_image_name, parse_reference
from jupyter_xz.specs.names import check_name

SaveKind = Literal["image", "model", "code"]
SaveState = Literal["running", "succeeded", "failed", "cancelled"]
MOST_PATHS = 10_000
STAGING = "saves"  # in a node's folder: where its agent leaves a save for the hub


@dataclass(kw_only=True)
class SaveSource(Spec):
    """What to save.

    `paths` are as `machine` sees them, and a relative one starts at `/work`. With no
    machine they are on the hub's computer, and a relative one starts at its Jupyter server's root.
    """

    kind: SaveKind
    machine: str | None = None
    paths: list[str] = field(default_factory=list)  # for a model or code
    base: str | None = None  # for an image of a `host` machine: the image to lay it on

    def __post_init__(self) -> None:
        if self.kind == "image":
            if self.paths:
                raise BadInput("An image holds a whole machine, so name no paths.", field="paths")
        elif self.base is not None:
            raise BadInput("Only an image has a base.", field="base")
        elif not 0 < len(self.paths) <= MOST_PATHS:
            raise BadInput(f"Name 1 to {MOST_PATHS:,} files or folders to save.", field="paths")
        if any("\0" in path for path in self.paths):
            raise BadInput("A path cannot hold a NUL.", field="paths")


@dataclass(kw_only=True)
class SaveSpec(SaveSource):
    name: str  # of the asset that gets a new version
    description: str = ""
    push: str | None = None  # for an image: a registry reference to send it to as well
    source: Literal["JupyterLab", "VSCode"] | None = None  # by default, the machine's IDE

    def __post_init__(self) -> None:
        super().__post_init__()
        (check_image_name if self.kind == "image" else check_name)(self.name)
        if self.push is not None:
            if self.kind != "image":
                raise BadInput("Only an image can be pushed.", field="push")
            parse_reference(self.push, "push", to_push=True)


@dataclass(kw_only=True)
class Portion:
    """A file or folder, and how much of it goes in."""

    path: str
    files: int
    size_bytes: int


@dataclass(kw_only=True)
class LeftOut:
    path: str
    reason: str


@dataclass(kw_only=True)
class Contents:
    """What a save holds, or would hold. Sizes are before compression."""

    files: int = 0
    size_bytes: int = 0
    deleted: int = 0
    largest: list[Portion] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)  # "+ numpy 2.1.0", "- six 1.16.0"
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    commit: str | None = None  # of the git repository that holds saved code
    dirty: bool = False  # the saved code differs from that commit


@dataclass(kw_only=True)
class Save:
    """A save or a push, under way or lately ended."""

    id: str
    kind: SaveKind
    name: str
    machine: str | None
    state: SaveState = "running"
    reason: str = ""  # the step under way, or why it failed
    done_bytes: int = 0  # of that step
    total_bytes: int = 0  # of that step; 0 if unknown
    version: str | None = None  # once it is in the catalog, which a failed push does not undo
    pushed: str | None = None  # REPOSITORY:TAG@DIGEST
    contents: Contents | None = None  # of an image: from before its layer is written
    created_at: str
