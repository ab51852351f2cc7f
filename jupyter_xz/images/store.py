"""The embedded image store: the blobs of an OCI layout. The catalog says which manifests count."""

import hashlib
import json
import os
import platform
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from jupyter_xz.images.layers import CHUNK, Advance, Layer, LayerWriter
from jupyter_xz.images.unpack import merge_layers
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import XzError

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
# Docker runs images of up to 125 layers, and bases bring up to about 70 of their own.
MOST_SAVED_LAYERS = 20
_SAVED = "jupyter-xz save image"  # marks our layers in an image's history
_LAYOUT = b'{"imageLayoutVersion":"1.0.0"}'

Json = dict[str, Any]


def architecture() -> str:
    machine = platform.machine()
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def blob_name(digest: str) -> str:
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise XzError(f"{digest[:80]!r} is not a sha256 digest.")
    return "blobs/" + digest.replace(":", "/")


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _descriptor(layer: Layer) -> Json:
    return {"mediaType": LAYER, "digest": layer.digest, "size": layer.size}


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming = root / "incoming"
        (root / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self._incoming, ignore_errors=True)  # what a crash left
        self._incoming.mkdir()
        (root / "oci-layout").write_bytes(_LAYOUT)

    def path(self, digest: str) -> Path:
        return self.root / blob_name(digest)

    def present(self, digest: str) -> Path:
        path = self.path(digest)
        if not path.is_file():
            raise XzError(
                f"The image is incomplete: its blob {digest} is missing from {self.root}. "
                "Restore that file, or save the image again."
            )
        return path

    def read(self, digest: str) -> Json:
        value: Json = json.loads(self.present(digest).read_bytes())
        return value

    def config(self, manifest: str) -> Json:
        return self.read(self.read(manifest)["config"]["digest"])

    def layers(self, manifest: str) -> list[Path]:
        return [self.present(layer["digest"]) for layer in self.read(manifest)["layers"]]

    def size(self, manifest: str) -> int:
        return sum(layer["size"] for layer in self.read(manifest)["layers"])

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._incoming) as folder:
            yield Path(folder)

    def take(self, file: Path, digest: str) -> None:
        """Move a finished file in. A blob is there whole or not at all, even after a power cut."""
        with self.scratch() as folder:
            moved = Path(shutil.move(file, folder))
            with moved.open("rb") as opened:
                os.fsync(opened.fileno())
            moved.replace(self.path(digest))

    def put(self, chunks: Iterable[bytes], expected: str | None = None) -> Json:
        """Store a blob, and return its digest and size."""
        digest, size = hashlib.sha256(), 0
        with self.scratch() as folder:
            with (folder / "blob").open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    size += file.write(chunk)
            found = f"sha256:{digest.hexdigest()}"
            if expected not in (None, found):
                raise XzError(f"The blob {expected} arrived damaged. Try again.")
            self.take(folder / "blob", found)
        return {"digest": found, "size": size}

    def put_image(self, config: Json, layers: list[Json]) -> str:
        return self.put_manifest(self.put([_encode(config)]), layers)

    def put_manifest(self, config: Json, layers: list[Json]) -> str:
        described = {"mediaType": CONFIG, "digest": config["digest"], "size": config["size"]}
        body = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": layers}
        digest: str = self.put([_encode(body)])["digest"]
        return digest

    def extend(self, base: str | None, layer: Layer, settings: Json, advance: Advance) -> str:
        """The manifest of `base` plus a stored layer, with `settings` over its run settings."""
        config: Json = (
            self.config(base) if base else {"architecture": architecture(), "os": "linux"}
        )
        layers = [*(self.read(base)["layers"] if base else []), _descriptor(layer)]
        diff_ids = [*config.get("rootfs", {}).get("diff_ids", []), layer.diff_id]
        step = {"created": iso(time.time()), "created_by": _SAVED}
        history = [*(config.get("history") or [{} for _ in layers[1:]]), step]
        steps = [entry.get("created_by") == _SAVED for entry in reversed(history)]
        saved = [*steps, False].index(False)
        if saved > MOST_SAVED_LAYERS:
            with self.scratch() as folder:
                files = [self.present(entry["digest"]) for entry in layers[-saved:]]
                merged = merge_layers(files, folder / "layer", advance)
                self.take(folder / "layer", merged.digest)
            layers[-saved:], diff_ids[-saved:] = [_descriptor(merged)], [merged.diff_id]
            history[-saved:] = [step]
        config.update(
            created=step["created"],
            config={**(config.get("config") or {}), **settings},
            rootfs={"type": "layers", "diff_ids": diff_ids},
            history=history,
        )
        return self.put_image(config, layers)

    def import_archive(self, archive: Path, advance: Advance) -> str:
        """Store the one image in a file from `docker save` or `podman save`."""
        with tarfile.open(archive, "r:") as tar, self.scratch() as folder:

            def chunks(name: str) -> Iterator[bytes]:
                file = tar.extractfile(name)
                if file is None:
                    raise XzError(f"The container engine's archive has no file {name}.")
                for chunk in iter(partial(file.read, CHUNK), b""):
                    advance(len(chunk))
                    yield chunk

            listed = json.loads(b"".join(chunks("manifest.json")))[0]
            config = self.put(chunks(listed["Config"]))
            diff_ids = self.read(config["digest"])["rootfs"]["diff_ids"]
            layers = []
            for name, diff_id in zip(listed["Layers"], diff_ids, strict=True):
                with LayerWriter(folder / "layer") as writer:
                    for chunk in chunks(name):
                        writer.write(chunk)
                if writer.layer.diff_id == diff_id:
                    self.take(folder / "layer", writer.layer.digest)
                    layers.append(_descriptor(writer.layer))
                else:  # Docker's containerd store exports layers as they were pulled
                    layers.append({"mediaType": LAYER, **self.put(chunks(name))})
        return self.put_manifest(config, layers)

    def export(self, manifest: str, tag: str) -> Iterator[bytes]:
        """A tar of an OCI layout that holds one image. A missing blob is an error at once."""
        body = self.read(manifest)
        digests = [manifest, body["config"]["digest"], *(e["digest"] for e in body["layers"])]
        files = {blob_name(digest): self.present(digest) for digest in digests}
        entry = {
            "mediaType": MANIFEST,
            "digest": manifest,
            "size": self.path(manifest).stat().st_size,
            "annotations": {"org.opencontainers.image.ref.name": tag},
        }
        index = _encode({"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]})
        return _tar({**files, "oci-layout": _LAYOUT, "index.json": index})

    def sweep(self, manifests: Iterable[str]) -> list[str]:
        """Delete, and name, each blob that no manifest needs. Nothing may be adding blobs."""
        kept = set()
        for manifest in manifests:
            kept.add(self.path(manifest))
            if self.path(manifest).is_file():
                body = self.read(manifest)
                kept.update(self.path(e["digest"]) for e in (body["config"], *body["layers"]))
        unused = set((self.root / "blobs/sha256").iterdir()) - kept
        for path in unused:
            path.unlink()
        return [f"sha256:{path.name}" for path in unused]


def _tar(files: dict[str, Path | bytes]) -> Iterator[bytes]:
    for name, source in files.items():
        header = tarfile.TarInfo(name)
        header.size = len(source) if isinstance(source, bytes) else source.stat().st_size
        yield header.tobuf()
        if isinstance(source, bytes):
            yield source
        else:
            with source.open("rb") as file:
                yield from iter(partial(file.read, CHUNK), b"")
        if padding := -header.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
