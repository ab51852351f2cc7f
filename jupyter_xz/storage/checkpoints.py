"""Telling the checkpoints of any framework by the names of their folders."""

import re

CUT_SHORT = ".cut-short"
_WORD = "(?:checkpoint|ckpt|chkpt|global_?step|step|iter|epoch)[-_=.]?"
_CHECKPOINT = re.compile(
    rf"{_WORD}(\d+|last|latest|best)(?:[-_.]{_WORD}\d+)?(?:-breakpoint)?", re.IGNORECASE
)


def checkpoint_folder(path: str) -> str | None:
    """The checkpoint that a path is part of, by the names that frameworks give them."""
    names, found, label = path.split("/")[:-1], None, None
    for depth in reversed(range(len(names))) if names[:1] != [CUT_SHORT] else ():
        if match := _CHECKPOINT.fullmatch(names[depth]):
            # DeepSpeed's global_step500 lies in the Trainer's checkpoint-500, and goes with it.
            if label not in (None, match[1].lstrip("0")):
                break
            found, label = "/".join(names[: depth + 1]), match[1].lstrip("0")
    return found
