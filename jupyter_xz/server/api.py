"""The handlers behind the hub's private socket. Every request reaches the hub through these."""

import asyncio
import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import parse_qs, quote, unquote

from pydantic import ValidationError
from pydantic_core import to_json
from tornado import web
from tornado.iostream import IOStream, StreamClosedError

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routes import all_routes
from jupyter_xz.server.routing import Caller, Download, Route, Upload, bad_input
from jupyter_xz.server.streams import ROOT_HEADER, request_head, splice
from jupyter_xz.specs.address import API, IDE, TENSORBOARD, VSCODE
from jupyter_xz.specs.errors import NotFound, TooLarge, Unavailable, XzError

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
        token = self.request.headers.get("Authorization", "").removeprefix("token ")
        if secrets.compare_digest(token.encode(), self.context.key.encode()):
            return Caller(None, Path(unquote(self.request.headers.get(ROOT_HEADER, "/"))))
        if tunnel := self.hub.nodes.caller(token) or self.hub.pods.caller(token):
            return Caller(tunnel.machine, Path("/"))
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
        elif isinstance(error, OSError):  # such as a full disk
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
        self._caller = self.authenticate()
        self._route, self._path = self._find_route()
        self._body = bytearray()
        if "upload" in self._route.parameters:
            self._upload = tempfile.NamedTemporaryFile(dir=self.hub.temporary)  # noqa: SIM115
        self._problem: Exception | None = None

    def data_received(self, chunk: bytes) -> None:
        if self._upload:
            try:
                self._upload.write(chunk)
            except OSError as error:
                self._problem = error
        elif len(self._body) + len(chunk) <= MAX_JSON:
            self._body += chunk
        else:
            self._problem = TooLarge(f"A JSON request may hold at most {MAX_JSON >> 20} MiB.")

    async def _answer(self) -> None:
        if self._problem:
            raise self._problem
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

    def _call(self, upload: IO[bytes] | None) -> object:
        route = self._route
        query = parse_qs(self.request.query, keep_blank_values=True)
        arguments = route.arguments(self._path, query, bytes(self._body))
        given: dict[str, object] = {"hub": self.hub, "caller": self._caller}
        if upload:
            upload.flush()
            given["upload"] = Upload(Path(upload.name))
        return route.function(**arguments, **{k: given[k] for k in given if k in route.parameters})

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
        self.authenticate()
        kind, key = self.path_args
        find = self.hub.tensorboards.socket if kind == TENSORBOARD else self.hub.machines.ide_socket
        path = await self.in_thread(lambda: find(key))
        try:
            ide = await IOStream(socket.socket(socket.AF_UNIX)).connect(path)
        except StreamClosedError as error:
            raise Unavailable("What serves this page is restarting. Try again shortly.") from error
        headers = self.request.headers.copy()
        del headers["Authorization"]
        uri = str(self.request.uri)
        if kind == VSCODE:  # it is served from the root, and all its links are relative
            uri = uri.removeprefix(f"/{kind}{key}")
        ide.write(request_head(str(self.request.method), uri, headers))
        splice(self.detach(), ide)

    def data_received(self, chunk: bytes) -> None:
        """The body of a refused request is dropped."""


def _close(upload: IO[bytes] | None) -> None:
    if upload and not upload.closed:
        if not os.path.exists(upload.name):  # the route moved it
            Path(upload.name).touch()
        upload.close()
