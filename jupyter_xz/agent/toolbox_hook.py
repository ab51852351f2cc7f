"""Imported at start-up by an image's own Python, from `hook/` in the toolbox.

It serves the toolbox's packages without adding them to `sys.path`. pip therefore does not take them
for installed, and an image that is saved later holds all that its own packages depend on.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # typing takes longer to import than all the rest of this file
if TYPE_CHECKING:
    from typing import Any


class Finder:
    def __init__(self, *folders: str) -> None:
        toolbox = os.path.dirname(os.path.dirname(__file__))
        self._path = [os.path.join(toolbox, folder) for folder in folders]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self._path) if path is None else None
        return spec if spec and spec.loader else None

    def find_distributions(self, context: "Any" = None) -> "Any":
        """Answer for versions and entry points. pip names the folders that it lists."""
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        context = context or DistributionFinder.Context()
        if context.path is not sys.path:
            return ()
        asked = DistributionFinder.Context(name=context.name, path=self._path)
        return MetadataPathFinder().find_distributions(asked)


if __name__ == "jupyter_xz_hook":
    # jupyter_xz must match the agent's, whatever the image has. All else yields to the image.
    sys.meta_path.insert(0, Finder("site"))
    sys.meta_path.append(Finder(f"fallback/3.{min(sys.version_info.minor, 12)}", "fallback/any"))
