"""Storages: named places for bytes."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import urlsplit

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_name, check_object_name
from jupyter_xz.specs.users import Owned
from jupyter_xz.specs.work import Access

EMBEDDED = "embedded"
CLAIM = "pvc://"
Addressing = Literal["auto", "path", "virtual"]
# How a store wants the ETag of a conditional write, if it honours one at all.
Conditions = Literal["quoted", "bare", "none"]


@dataclass(kw_only=True)
class Keys(Spec):
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.access_key_id = self.access_key_id.strip()
        self.secret_access_key = self.secret_access_key.strip()
        self.session_token = (self.session_token or "").strip() or None
        for value in (self.access_key_id, self.secret_access_key, self.session_token or "-"):
            if not re.fullmatch(r"[ -~]{1,16384}", value):
                raise BadInput("A key must be one line of ASCII, and not empty.", field="keys")


@dataclass(kw_only=True)
class StorageSpec(Spec):
    """A bucket needs exactly one of `keys`, `profile` and `anonymous`."""

    name: str
    url: str  # s3://BUCKET[/PREFIX], pvc://CLAIM[/PATH], or a directory on the hub's computer
    endpoint: str | None = None
    region: str | None = None
    addressing: Addressing = "auto"  # auto: by path with an endpoint, else by host name
    ca_certificate: str | None = None  # PEM text
    keys: Keys | None = None
    profile: str | None = None  # in the AWS configuration of the hub's user
    anonymous: bool = False
    default: bool = False

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.url[:5].lower() == "s3://":
            self._check_bucket()
            return
        if self.url[: len(CLAIM)].lower() == CLAIM:
            claim, _, path = self.url[len(CLAIM) :].strip().partition("/")
            check_object_name(claim, "url")
            self.url = f"{CLAIM}{claim}/{clean_path(path, 'url')}".rstrip("/")
        elif not self.url.startswith("/") or not self.url.isprintable():
            raise BadInput(
                "A storage is s3://BUCKET[/PREFIX], pvc://CLAIM or an absolute path.", field="url"
            )
        if any((self.endpoint, self.region, self.ca_certificate, self.keys, self.profile)):
            raise BadInput("Only a bucket takes an endpoint, region, CA or keys.", field="url")

    def _check_bucket(self) -> None:
        bucket, _, prefix = self.url[5:].strip().partition("/")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,254}", bucket, re.ASCII):
            raise BadInput(
                "Write s3://BUCKET[/PREFIX]. A bucket's name has letters, digits, '.' and '-'.",
                field="url",
            )
        self.url = f"s3://{bucket}/{clean_path(prefix, 'url')}".rstrip("/")
        if self.endpoint is not None:
            self.endpoint = _clean_endpoint(self.endpoint)
            host = urlsplit(self.endpoint).hostname or ""
            if self.addressing == "virtual" and re.fullmatch(r"[\d.]+|.*:.*", host):
                raise BadInput(
                    "Virtual addressing needs an endpoint with a host name. Use path addressing.",
                    field="addressing",
                )
        if self.region is not None and not re.fullmatch(r"[A-Za-z0-9-]{1,63}", self.region):
            raise BadInput("A region is written like eu-west-1.", field="region")
        if sum(map(bool, (self.keys, self.profile, self.anonymous))) != 1:
            raise BadInput(
                "A bucket needs one of keys (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY), "
                "a profile, or anonymous access.",
                field="keys",
            )


def _clean_endpoint(endpoint: str) -> str:
    endpoint = endpoint.strip().rstrip("/")
    try:
        parts = urlsplit(endpoint)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[\w.:/\[\]~-]{1,2000}", endpoint, re.ASCII):
        # It is not repeated, since it may hold a password.
        raise BadInput(
            "Write the endpoint as https://HOST[:PORT] or http://HOST[:PORT], with no password.",
            field="endpoint",
        )
    return parts.geturl()


@dataclass(kw_only=True)
class Storage(Owned):
    """What users see of a storage. It never holds keys."""

    kind: Literal["s3", "directory", "pvc"]
    url: str
    endpoint: str | None
    region: str | None
    profile: str | None
    default: bool
    access: Access
    created_at: str
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Location:
    """A folder in a storage, with all that it takes to reach it."""

    url: str
    endpoint: str | None = None
    region: str | None = None
    addressing: Addressing = "auto"
    ca_file: str | None = None
    keys: Keys | None = field(default=None, repr=False)
    profile: str | None = None
    writable: bool = True
    conditions: Conditions = "quoted"
    conditional_delete: bool = False

    @property
    def is_bucket(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def is_claim(self) -> bool:
        return self.url.startswith(CLAIM)

    @property
    def by_path(self) -> bool:
        """Whether the bucket is named in the path. A dot in a host name would fail its TLS."""
        if self.addressing == "auto":
            return bool(self.endpoint) or "." in self.url[5:].partition("/")[0]
        return self.addressing == "path"

    def below(self, path: str) -> "Location":
        return replace(self, url=f"{self.url.rstrip('/')}/{path}") if path else self


@dataclass(kw_only=True)
class FileEntry:
    name: str
    path: str
    folder: bool
    size_bytes: int | None = None
    modified_at: str | None = None


@dataclass(kw_only=True)
class Listing:
    entries: list[FileEntry]
    cursor: str | None = None  # pass it back for the next page


def is_path(path: str) -> bool:
    """Whether `path` names one place inside a folder, and no place outside it."""
    framed = f"/{path}/"
    return not ("//" in framed or "/./" in framed or "/../" in framed or "\0" in path)


def clean_path(path: str, field: str = "path") -> str:
    """A path inside a storage or an asset, as a user typed it. The top is the empty string."""
    cleaned = path.removeprefix("./").strip("/")
    if cleaned in ("", "."):
        return ""
    if not is_path(cleaned) or re.search("[\ud800-\udfff]", cleaned) or len(cleaned.encode()) > 900:
        raise BadInput(
            f"{path[:200]!r} is not a usable path. Use at most 900 bytes, with no '..' or '//'.",
            field=field,
        )
    return cleaned
