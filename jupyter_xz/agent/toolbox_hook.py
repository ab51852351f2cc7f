"""Imported at start-up by an image's own Python, from `hook/` in the toolbox.

It serves the toolbox's packages without adding them to `sys.path`. pip therefore does not take them
for installed, and an image that is saved later holds all that its own packages depend on.
"""

import os
import sys

TYPE_CHECKING = False  # typing takes longer to import than all the rest of this file
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class Finder:
    def __init__(self, *folders: str) -> None:
        toolbox = os.path.dirname(os.path.dirname(__file__))
        self._path = [os.path.join(toolbox, folder) for folder in folders]

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, self._path) if path is None else None
        return spec if spec and spec.loader else None

    def find_distributions(self, context: "Any" = None) -> "Any":
        """Answer a package that asks for its own version, but appear in no listing."""
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        if not getattr(context, "name", None):
            return ()
        asked = DistributionFinder.Context(name=context.name, path=self._path)
        return MetadataPathFinder().find_distributions(asked)


if __name__ == "jupyter_xz_hook":
    # jupyter_xz must match the agent's, whatever the image has. All else yields to the image.
    sys.meta_path.insert(0, Finder("site"))
    sys.meta_path.append(Finder(f"fallback/3.{min(sys.version_info.minor, 12)}", "fallback/any"))
