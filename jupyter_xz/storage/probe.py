"""Finds out whether a storage works, and how well it guards against lost updates."""

import os
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jupyter_xz.specs.errors import BadInput, NotFound, XzError
from jupyter_xz.specs.storages import Conditions, Location
from jupyter_xz.storage.base import PROBE, Changed, Content
from jupyter_xz.storage.bucket import BucketStore
from jupyter_xz.storage.connection import Refused, connect

_STALE = "0" * 32


def probe(location: Location) -> Location:
    """`location` with what was learnt filled in. Raises if it cannot even be read."""
    if location.is_claim:  # which namespace it is in shows only when it is mounted
        return location
    if not location.is_bucket:
        if not Path(location.url).is_dir() or not os.access(location.url, os.R_OK | os.X_OK):
            raise BadInput(f"{location.url} is not a directory that the hub can read.", field="url")
        return replace(location, writable=os.access(location.url, os.W_OK))
    try:
        BucketStore(location).children(None)
    except NotFound as error:
        raise Refused(f"{error.message} Check the endpoint and the bucket.") from None
    if not location.region:
        location = replace(location, region=_region(location))
    if not (location.keys or location.profile):
        return replace(location, writable=False)
    key, plain = PROBE + secrets.token_hex(8), BucketStore(replace(location, conditions="none"))
    try:
        etag = plain.put(key, Content.of(b"probe"))
    except Refused:
        return replace(location, writable=False)
    try:
        location = replace(location, writable=True, conditions=_conditions(location, key, etag))
        return replace(location, conditional_delete=_guards_deletes(location, key, etag))
    finally:
        with suppress(XzError):
            plain.delete(key)


def _region(location: Location) -> str | None:
    """boto3 follows a bucket to its region, but obstore must be told."""
    s3 = connect(location)
    with suppress(XzError), s3.errors():
        reply = s3.boto.head_bucket(Bucket=s3.bucket)
        return reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return None


def _conditions(location: Location, key: str, etag: str) -> Conditions:
    def accepts(style: Conditions, expect: str | None) -> bool:
        try:
            BucketStore(replace(location, conditions=style)).put(key, Content.of(b"probe"), expect)
        except (Changed, Refused):
            return False
        return True

    styles: tuple[Conditions, ...] = ("quoted", "bare")
    for style in styles:
        if accepts(style, etag) and not accepts(style, _STALE) and not accepts(style, None):
            return style
    return "none"


def _guards_deletes(location: Location, key: str, etag: str) -> bool:
    store = BucketStore(replace(location, conditional_delete=True))
    with suppress(Refused):
        try:
            store.delete(key, _STALE)
        except Changed:
            with suppress(Changed):
                store.delete(key, head.etag if (head := store.head(key)) else etag)
                return True
    return False


def weaknesses(location: Location) -> list[str]:
    if not location.writable:
        return ["It refuses writes, so it is mounted read-only."]
    if location.is_bucket and location.conditions == "none":
        return [
            "Weaker protection: this store ignores conditional writes. Each upload checks first, "
            "but of two edits made at the same moment one can be lost."
        ]
    return []
