"""The handlers behind the hub's private socket. Every request reaches the hub through these."""

import asyncio
import os
import secrets
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import parse_qs, quote, unquote

from pydantic import ValidationError
from pydantic_core import to_json
from tornado import web
from tornado.iostream import IOStream, StreamClosedError

from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.sharing import Thing
from jupyter_xz.server import auditing
from jupyter_xz.server.routes import all_routes
from jupyter_xz.server.routing import Caller, Download, Route, Upload, bad_input
from jupyter_xz.server.rules import enforce
from jupyter_xz.server.streams import ROOT_HEADER, USER_HEADER, request_head, splice
from jupyter_xz.specs.address import API, IDE, TENSORBOARD, VSCODE
from jupyter_xz.specs.errors import Conflict, NotFound, TooLarge, Unavailable, XzError
from jupyter_xz.specs.paths import room_at
from jupyter_xz.specs.units import format_size

T = TypeVar("T")
MAX_JSON = 4 * 2**20


@dataclass
class Context:
    hub: Hub
    key: str = field(repr=False)
    routes: list[Route] = field(default_factory=all_routes)
    pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(256, "xz-request"))


def application(context: Context) -> web.Application:
    given = {"context": context}
    return web.Application(
        [
            (f"/({IDE}|{VSCODE}|{TENSORBOARD})([0-9a-f]+)/.*", PageHandler, given),
            ("/.*", ApiHandler, given),
        ],
        log_function=lambda _: None,
    )


class Handler(web.RequestHandler):
    def initialize(self, context: Context) -> None:
        self.context = context
        self.hub = context.hub

    def authenticate(self) -> Caller:
        """From here on, `self.hub` is the hub as the caller has it."""
        hub, headers = self.context.hub, self.request.headers
        token = headers.get("Authorization", "").removeprefix("token ")
        if secrets.compare_digest(token.encode(), self.context.key.encode()):
            if USER_HEADER in headers:
                self.hub = hub.as_user(hub.users.actor(unquote(headers[USER_HEADER])))
            return Caller(None, Path(unquote(headers.get(ROOT_HEADER, "/"))))
        if tunnel := hub.nodes.caller(token) or hub.pods.caller(token):
            if hub.team:
                owner = hub.users.actor(tunnel.work.owner)
                self.hub = hub.as_user(replace(owner, admin=False, local=tunnel.local))
            return Caller(tunnel.work, Path("/"))
        raise web.HTTPError(403, reason="The token is missing or wrong")

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.context.pool, function)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        """The one place where an exception becomes a reply."""
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, ValidationError):
            error = bad_input(error)
        elif isinstance(error, web.HTTPError):
            error = XzError(f"{self._reason}.")
            error.code, error.http_status = "refused", status_code
        elif isinstance(error, OSError | sqlite3.OperationalError):  # such as a full disk
            error = XzError(f"The hub failed: {error}.")
        elif not isinstance(error, XzError):
            error = XzError("The hub met an unexpected error. Its log has the details.")
        self.set_status(error.http_status)
        self.set_header("Connection", "close")  # tornado hangs up when it has not read the body
        self.finish(error.to_json())

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, XzError | ValidationError | web.HTTPError):
            self.hub.log.error("%s failed", self.request.path, exc_info=value)


@web.stream_request_body
class ApiHandler(Handler):
    _upload: IO[bytes] | None = None
    _gone = False

    def prepare(self) -> None:
        """What can be refused without the body is refused before it comes."""
        self._caller = self.authenticate()
        self._route, self._path = self._find_route()
        self._body = bytearray()
        length = self.request.headers.get("Content-Length", "")
        size = int(length[:30]) if length.isdecimal() else 0
        if "upload" not in self._route.parameters:
            return _check_json(size)
        self._enforce()
        self._room = room_at(self.hub.temporary)
        self._check_upload(size)
        self._upload = tempfile.NamedTemporaryFile(dir=self.hub.temporary)  # noqa: SIM115
        return None

    def _check_upload(self, size: int) -> None:
        if size > self._room:
            raise TooLarge(f"The hub's disk has room for an upload of {format_size(self._room)}.")

    def data_received(self, chunk: bytes) -> None:
        if self._finished:
            return
        try:
            if self._upload:
                self._check_upload(self._upload.tell() + len(chunk))
                self._upload.write(chunk)
            else:
                _check_json(len(self._body) + len(chunk))
                self._body += chunk
        except (OSError, TooLarge):
            self.send_error(exc_info=sys.exc_info())

    async def _answer(self) -> None:
        if self._finished:
            return None
        upload, self._upload = self._upload, None  # ours to close from here on
        try:
            result = await self.in_thread(lambda: self._call(upload))
        finally:
            _close(upload)
        if isinstance(result, Download):
            return await self._send(result)
        if result is None:
            return self.set_status(204)
        self.set_status(self._route.status)
        self.set_header("Content-Type", "application/json")
        return self.write(to_json(result, inf_nan_mode="null"))

    get = post = put = patch = delete = _answer

    def compute_etag(self) -> None:
        return None

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._gone = True
        _close(self._upload)

    def on_finish(self) -> None:
        _close(self._upload)

    def _find_route(self) -> tuple[Route, dict[str, str]]:
        path = self.request.path.removeprefix(f"/{API}").rstrip("/")
        matches = [(r, found) for r in self.context.routes if (found := r.pattern.fullmatch(path))]
        for route, found in matches:
            if route.method == self.request.method:
                return route, {name: unquote(value) for name, value in found.groupdict().items()}
        if matches:
            raise web.HTTPError(405)
        raise NotFound(f"There is no such route. {API}openapi.json lists them.")

    def _enforce(self) -> Thing | None:
        kind, name = self._path.get("kind", self._route.kind), self._path.get("name", "")
        if "kind" in self._path:
            self._route.argument("kind", kind)
        return enforce(self._route.rule, self.hub, self._caller.through, kind, name)

    def _call(self, upload: IO[bytes] | None) -> object:
        route, thing = self._route, self._enforce()
        query = parse_qs(self.request.query, keep_blank_values=True)
        arguments = route.arguments(self._path, query, bytes(self._body))
        given: dict[str, object] = {"hub": self.hub, "caller": self._caller}
        if upload:
            upload.flush()
            given["upload"] = Upload(Path(upload.name))
        given = {name: given[name] for name in given if name in route.parameters}
        try:
            result = route.function(**arguments, **given)
        except (Conflict, Unavailable) as error:
            if route.method == "DELETE" and route.kind in ("machine", "task"):  # it was stopped
                facts = arguments | {"error": error.message}
                auditing.note(self.hub, self._caller, route, facts, thing, None)
            raise
        auditing.note(self.hub, self._caller, route, arguments, thing, result)
        return result

    async def _send(self, download: Download) -> None:
        chunks = iter(download.chunks)
        try:
            chunk = await self.in_thread(lambda: next(chunks, None))  # it may still be refused
            self.set_header("Content-Type", download.media_type)
            if download.filename:
                name = quote(download.filename, safe="")
                self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{name}")
            while chunk is not None and not self._gone:
                self.write(chunk)
                await self.flush()
                chunk = await self.in_thread(lambda: next(chunks, None))
        except StreamClosedError:
            pass
        except Exception as error:
            if not self._headers_written:
                raise
            # Finishing the reply would pass a part off as the whole.
            self.hub.log.warning("%s was cut short: %s", self.request.path, error)
            self.detach().close()
        finally:
            if isinstance(chunks, Generator):
                await self.in_thread(chunks.close)


@web.stream_request_body
class PageHandler(Handler):
    """Hands the whole connection to a machine's IDE or a task's TensorBoard."""

    async def prepare(self) -> None:
        caller, (kind, key) = self.authenticate(), self.path_args
        if self.hub.team and (caller.through or USER_HEADER not in self.request.headers):
            # It came by way of some other page or JupyterLab, whose origin this one must not get.
            self.set_header("Connection", "close")
            return self.redirect(self.hub.url + str(self.request.uri).lstrip("/"))
        find = self.hub.tensorboards.socket if kind == TENSORBOARD else self.hub.machines.ide_socket
        path = await self.in_thread(lambda: find(key))
        try:
            ide = await IOStream(socket.socket(socket.AF_UNIX)).connect(path)
        except StreamClosedError as error:
            raise Unavailable("What serves this page is restarting. Try again shortly.") from error
        headers = self.request.headers.copy()
        del headers["Authorization"]
        headers.pop(USER_HEADER, None)
        if headers.get("Sec-Fetch-Dest") == "document" and kind != TENSORBOARD:
            await self.in_thread(lambda: auditing.note_visit(self.hub, key))
        uri = str(self.request.uri)
        if kind == VSCODE:  # it is served from the root, and all its links are relative
            uri = uri.removeprefix(f"/{kind}{key}")
        ide.write(request_head(str(self.request.method), uri, headers))
        return splice(self.detach(), ide)

    def data_received(self, chunk: bytes) -> None:
        """The body of a refused request is dropped."""


def _check_json(size: int) -> None:
    if size > MAX_JSON:
        raise TooLarge(f"A JSON request may hold at most {MAX_JSON >> 20} MiB.")


def _close(upload: IO[bytes] | None) -> None:
    if upload and not upload.closed:
        if not os.path.exists(upload.name):  # the route moved it
            Path(upload.name).touch()
        upload.close()
