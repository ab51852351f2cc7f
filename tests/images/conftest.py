import itertools

import pytest

from jupyter_xz.images.exclusions import system_rule
from jupyter_xz.images.layers import write_layer
from jupyter_xz.images.selection import Selection
from jupyter_xz.images.store import Store
from jupyter_xz.images.tree import Tree, baseline, scan
from jupyter_xz.images.unpack import apply_layer
from tests.support.containers import describe, export, umoci_unpack


class Box:
    """A folder that stands for a machine's root file system, and the image saved from it."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "live"
        self.root.mkdir(parents=True)
        self.store = Store(folder / "store")
        self.rule = system_rule([], [])
        self.before, self.manifest = Tree(), None
        self._numbers = itertools.count()

    def write(self, name, text="text"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def save(self, secrets=None, advance=lambda _: None):
        """Save the changes, and carry on as a machine that started from the result."""
        selection = Selection()
        selection.add(str(self.root), self.before, scan(str(self.root), self.rule), secrets or {})
        layer = write_layer(selection.items, self.folder / "layer", advance, owners=True)
        self.store.take(self.folder / "layer", layer.digest)
        self.manifest = self.store.extend(self.manifest, layer, {}, advance)
        self.before = baseline(str(self.root), self.rule)
        return selection

    def unpacked(self):
        place = self.folder / f"unpacked-{next(self._numbers)}"
        return umoci_unpack(export(self.store, self.manifest, place / "oci"), place / "root")

    def check(self):
        """Both umoci and our own unpacker must give the live tree."""
        live = describe(self.root, self.rule)
        assert describe(self.unpacked()) == live
        ours = self.folder / f"applied-{next(self._numbers)}"
        ours.mkdir()
        for layer in self.store.layers(self.manifest):
            apply_layer(layer, ours)
        assert describe(ours) == live


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path / "box")


@pytest.fixture(scope="session")
def new_box(tmp_path_factory):
    return lambda: Box(tmp_path_factory.mktemp("box"))
