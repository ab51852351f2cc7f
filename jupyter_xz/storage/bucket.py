"""A prefix of an S3 bucket. Modes and links travel as metadata, so objects stay plain files."""

import mimetypes
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import NotFound, TooLarge, Unavailable, XzError
from jupyter_xz.specs.storages import FileEntry, Listing, Location
from jupyter_xz.storage.base import (
    FILE_MODE,
    LINK_MODE,
    PAGE,
    PART,
    PROBE,
    Changed,
    Content,
    Head,
    Listed,
    each,
    is_partial,
    write_at,
)
from jupyter_xz.storage.connection import Connection, Refused, connect

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef
    from obstore import GetResult

_MODE = "xz-mode"  # st_mode in octal
_WRITE_ID = "xz-write"
_CHUNK = 256 << 10  # larger ones cost more, in fresh pages of memory
_SMALL_PUT = 256 << 10  # obstore's time limit covers a whole body, even on a slow line
_AT_ONCE_SECONDS = 2
_MOST_PARTS = 10_000
_LONGEST_KEY = 1024
_PARTS_AT_ONCE = 8
_part_slots = threading.BoundedSemaphore(_PARTS_AT_ONCE)  # bounds the memory of all uploads
_range_slots = threading.BoundedSemaphore(32)  # and the connections of all large downloads


class BucketStore:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._bucket, _, prefix = location.url[5:].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._connection: Connection | None = None

    @property
    def _s3(self) -> Connection:
        self._connection = self._connection or connect(self.location)
        return self._connection

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _page(self, cursor: str | None, **options: Any) -> dict[str, Any]:
        if cursor:
            options["ContinuationToken"] = cursor
        with self._s3.errors():
            page = self._s3.boto.list_objects_v2(
                Bucket=self._bucket, Prefix=self._prefix, MaxKeys=PAGE, **options
            )
        if page.get("IsTruncated") and page.get("NextContinuationToken") in (None, "", cursor):
            raise Unavailable("The store cut its listing short.")
        return cast("dict[str, Any]", page)

    def _keys(self) -> dict[str, Listed]:
        found: dict[str, Listed] = {}
        start, cursor = len(self._prefix), None
        while True:
            page = self._page(cursor)
            found.update((key[start:], item) for key, item in page["Listed"].items())
            if not page.get("IsTruncated"):
                return found
            cursor = page["NextContinuationToken"]

    def list(self) -> dict[str, Listed]:
        return {
            key: item
            for key, item in self._keys().items()
            if key and not is_partial(key) and not key.startswith(PROBE)
        }

    def children(self, cursor: str | None) -> Listing:
        page, start = self._page(cursor, Delimiter="/"), len(self._prefix)
        folders = [item["Prefix"][start:-1] for item in page.get("CommonPrefixes", [])]
        entries = [FileEntry(name=name, path=name, folder=True) for name in folders if name]
        entries += [
            FileEntry(
                name=name,
                path=name,
                folder=False,
                size_bytes=item.size,
                modified_at=iso(item.modified),
            )
            for key, item in page["Listed"].items()
            if (name := key[start:]) and not name.endswith("/")
        ]
        cursor = page["NextContinuationToken"] if page.get("IsTruncated") else None
        return Listing(entries=entries, cursor=cursor)

    def _is_plain(self, key: str) -> bool:
        """Whether obstore addresses this key as it is written."""
        return not key.endswith("/") and key.isprintable()

    def head(self, key: str) -> Head | None:
        with suppress(NotFound), self._s3.errors():
            if self._is_plain(key):
                return _head_of(self._s3.fast.get(self._prefix + key, options={"head": True}))
            reply = self._s3.boto.head_object(**self._at(key))
            return _head(reply["ETag"], reply["ContentLength"], reply["Metadata"])
        return None

    def stream(self, key: str) -> tuple[Head, Iterator[bytes]]:
        chunks: Iterator[bytes]
        with self._s3.errors():
            if self._is_plain(key):
                result = self._s3.fast.get(self._prefix + key)
                head = _head_of(result)
                chunks = iter(result.stream(_CHUNK))
            else:
                reply = self._s3.boto.get_object(**self._at(key))
                head = _head(reply["ETag"], reply["ContentLength"], reply["Metadata"])
                chunks = reply["Body"].iter_chunks(_CHUNK)
        return head, self._whole(chunks, head.size)

    def _whole(self, chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
        with self._s3.errors():
            while size > 0:
                if (chunk := next(chunks, None)) is None:
                    raise Unavailable("The store cut a download short.")
                size -= len(chunk)
                yield chunk

    def fetch(self, key: str, size: int, fd: int) -> Head:
        if size <= 4 * PART or not self._is_plain(key):
            head, chunks = self.stream(key)
            write_at(fd, chunks)
            return head
        if (whole := self.head(key)) is None:
            raise NotFound("It is gone from the source.")

        def fetch_range(start: int) -> None:
            end = min(start + 4 * PART, whole.size)
            with _range_slots, self._s3.errors():
                result = self._s3.fast.get(self._prefix + key, options={"range": (start, end)})
                if _head_of(result).etag != whole.etag:
                    raise Changed("It changed at the source meanwhile.")
                write_at(fd, self._whole(iter(result.stream(_CHUNK)), end - start), start)

        each(fetch_range, range(0, whole.size, 4 * PART), _PARTS_AT_ONCE)
        return whole

    def _condition(self, expect: str | None) -> dict[str, Any]:
        if self.location.conditions == "none":
            return {}
        if expect is None:
            return {"IfNoneMatch": "*"}
        return {"IfMatch": expect if self.location.conditions == "bare" else f'"{expect}"'}

    def _check(self, key: str, expect: str | None) -> None:
        head = self.head(key)
        if (head and head.etag) != expect:
            raise Changed("It changed at the source meanwhile.")

    def put(
        self,
        key: str,
        content: Content,
        expect: str | None = None,
        write_id: str = "",
        on_multipart: Callable[[str], None] = lambda upload: None,
    ) -> str:
        """`on_multipart` hears "" before a multipart upload is opened, and then its id."""
        if len((self._prefix + key).encode()) > _LONGEST_KEY:
            raise TooLarge(f"Its path is longer than the {_LONGEST_KEY:,} bytes of an S3 key.")
        if key.endswith("/"):
            with self._s3.errors():
                return self._s3.boto.put_object(**self._at(key))["ETag"].strip('"')
        condition = self._condition(expect)
        metadata = {_MODE: f"{content.mode:o}"} | ({_WRITE_ID: write_id} if write_id else {})
        media_type, encoding = mimetypes.guess_type(f"/{key}")
        media_type = media_type if media_type and not encoding else "application/octet-stream"
        if content.size > PART:
            self._check(key, expect)
            with self._s3.errors():
                on_multipart("")
                opened = self._s3.boto.create_multipart_upload(
                    **self._at(key), Metadata=metadata, ContentType=media_type
                )
                on_multipart(opened["UploadId"])
            etag = self._put_parts(key, opened["UploadId"], content, expect)
            if opened["ResponseMetadata"]["RetryAttempts"]:
                self._abort_empty(key)
            return etag
        data = b"".join(content.chunks())
        if not condition:
            self._check(key, expect)
        try:
            if content.size <= _SMALL_PUT and self._is_plain(key):
                return self._put_small(
                    key, data, metadata | {"Content-Type": media_type}, condition
                )
            with self._s3.errors():
                return self._s3.boto.put_object(
                    **self._at(key),
                    Body=data,
                    Metadata=metadata,
                    ContentType=media_type,
                    **condition,
                )["ETag"].strip('"')
        except NotFound:
            raise Changed("It is gone from the source.") from None

    def _put_small(
        self, key: str, data: bytes, attributes: dict[str, str], condition: dict[str, str]
    ) -> str:
        mode: Any = "create" if condition else "overwrite"
        if "IfMatch" in condition:
            mode = {"e_tag": condition["IfMatch"]}

        def send() -> str:
            with self._s3.errors():
                reply = self._s3.fast.put(
                    self._prefix + key, data, attributes=attributes, mode=mode
                )
            return (reply["e_tag"] or "").strip('"')

        # obstore does not repeat a conditional write that met a connection the store had closed.
        began = time.monotonic()
        try:
            return send()
        except Unavailable:
            if time.monotonic() - began > _AT_ONCE_SECONDS:
                raise
        return send()

    def _put_parts(self, key: str, upload: str, content: Content, expect: str | None) -> str:
        size = max(PART, -(-content.size // _MOST_PARTS))
        parts: list[CompletedPartTypeDef] = []

        def put_part(start: int) -> None:
            number = start // size + 1
            with _part_slots, self._s3.errors():
                data = content.read(start, min(size, content.size - start))
                reply = self._s3.boto.upload_part(
                    **self._at(key), UploadId=upload, PartNumber=number, Body=data
                )
            parts.append({"PartNumber": number, "ETag": reply["ETag"]})

        try:
            each(put_part, range(0, content.size, size), _PARTS_AT_ONCE)
            content.verify()
            self._check(key, expect)  # some stores honour conditions on single writes only
            parts.sort(key=lambda part: part["PartNumber"])
            with self._s3.errors():
                return self._s3.boto.complete_multipart_upload(
                    **self._at(key),
                    UploadId=upload,
                    MultipartUpload={"Parts": parts},
                    **self._condition(expect),
                )["ETag"].strip('"')
        except BaseException:
            with suppress(XzError):
                self.abort(key, upload)
            raise

    def abort(self, key: str, upload: str) -> None:
        """End a multipart upload, or where its id was never learnt, all for that key."""
        for name, found in [(key, upload)] if upload else self._uploads(self._prefix + key):
            if name == key:
                with suppress(NotFound), self._s3.errors():
                    self._s3.boto.abort_multipart_upload(**self._at(key), UploadId=found)

    def _abort_empty(self, key: str) -> None:
        """A request that was sent again may have opened two uploads, and only one was used."""
        with suppress(XzError), self._s3.errors():
            for name, upload in self._uploads(self._prefix + key):
                at = {**self._at(key), "UploadId": upload}
                if name == key and not self._s3.boto.list_parts(**at).get("Parts"):
                    self.abort(key, upload)

    def _uploads(self, asked: str) -> Iterator[tuple[str, str]]:
        """This folder's open uploads, among those that the store lists for the prefix `asked`."""
        with self._s3.errors():
            reply = self._s3.boto.list_multipart_uploads(Bucket=self._bucket, Prefix=asked)
        for upload in reply.get("Uploads", []):
            if upload["Key"].startswith(self._prefix):
                yield upload["Key"][len(self._prefix) :], upload["UploadId"]

    def delete(self, key: str, expect: str | None = None) -> None:
        """Remove an object. With `expect`, raise Changed if it has another ETag."""
        condition = {}
        if expect is not None and self.location.conditional_delete:
            condition = self._condition(expect)
        elif expect is not None and (head := self.head(key)) and head.etag != expect:
            raise Changed("It changed at the source meanwhile.")
        with suppress(NotFound), self._s3.errors():
            self._s3.boto.delete_object(**self._at(key), **condition)

    def copy(self, key: str, target: str) -> None:
        """Within the store, with the mode."""
        if head := self.head(key):
            with self._s3.errors():
                self._s3.boto.copy(
                    {"Bucket": self._bucket, "Key": self._prefix + key},
                    **self._at(target),
                    ExtraArgs={"Metadata": {_MODE: f"{head.mode:o}"}},
                )

    def clear(self) -> None:
        # One by one, since stores disagree on the checksum that a bulk deletion must carry.
        keys = self._keys()
        each(self.delete, [key for key in keys if key and not key.endswith("/")])
        for key in sorted((key for key in keys if not key or key.endswith("/")), reverse=True):
            self.delete(key)
        with suppress(Refused):  # listing uploads is a permission of its own
            for asked in (self._prefix, ""):  # MinIO takes any prefix but "" for a whole key
                for key, upload in self._uploads(asked):
                    self.abort(key, upload)


def _head_of(result: "GetResult") -> Head:
    meta = result.meta
    return _head(meta["e_tag"] or "", meta["size"], cast("Mapping[str, str]", result.attributes))


def _head(etag: str, size: int, metadata: Mapping[str, str]) -> Head:
    metadata = {name.lower(): value for name, value in metadata.items()}
    mode = FILE_MODE
    with suppress(KeyError, ValueError):
        given = int(metadata[_MODE], 8) & 0o177777
        mode = LINK_MODE if stat.S_ISLNK(given) else stat.S_IFREG | given & 0o777
    return Head(etag.strip('"'), size, mode, metadata.get(_WRITE_ID, ""))
