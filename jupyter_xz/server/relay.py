"""What a Jupyter server serves under `xz/`: it checks the visitor, then passes the request on."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from jupyter_core.utils import ensure_async
from jupyter_server.auth.utils import HTTP_METHOD_TO_AUTH_ACTION
from jupyter_server.base.handlers import JupyterHandler
from tornado import httputil, web
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters
from tornado.iostream import IOStream, StreamClosedError
from tornado.tcpclient import TCPClient

from jupyter_xz.server.streams import (
    MAX_UPLOAD,
    ROOT_HEADER,
    USER_HEADER,
    outlast_refusal,
    request_head,
    splice,
)
from jupyter_xz.specs.address import IDE, TENSORBOARD, VSCODE, Address
from jupyter_xz.specs.errors import Unavailable, XzError

# The visitor's credentials stop here, and so does what describes only this hop.
_NOT_SENT = ("Authorization", "Cookie", "Origin", "X-XSRFToken", "Expect", USER_HEADER)
_NOT_RETURNED = ("Set-Cookie", "Connection", "Transfer-Encoding")
_CREDENTIALS = ("token", "_xsrf")


async def dial(address: Address) -> IOStream:
    if address.socket:
        return await IOStream(socket.socket(socket.AF_UNIX)).connect(address.socket)
    url = urlsplit(address.url)
    tls = ssl.create_default_context() if url.scheme == "https" else None
    return await TCPClient().connect(str(url.hostname), url.port or (443 if tls else 80), 0, tls)  # type: ignore[arg-type]


@web.stream_request_body
class Relay(JupyterHandler):
    auth_resource = "xz"
    _upstream: HTTP1Connection | None = None
    has_whole_request = False

    def initialize(self, reach: Callable[[], Awaitable[tuple[Address, IOStream]]]) -> None:
        self._reach = reach

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare(_redirect_to_login=False)
        self._path = self.request.path.removeprefix(self.base_url)
        self._ide = "/".join(self._path.split("/")[:3]) + "/" if self._path.startswith(IDE) else ""
        query = self.query_to_pass()
        shown = self._ide or self._path.startswith((VSCODE, TENSORBOARD))
        page = shown and "text/html" in self.request.headers.get("Accept", "")
        if page and not self.current_user:
            return self.sign_in(query)
        await self.admit()
        if page and self.get_query_argument("token", None):  # the cookie is set now
            return self.redirect(self.request.path + query)
        if self._ide:
            _ = self.xsrf_token  # sets the cookie that the IDE's page must send back
        return await self.forward(query)

    def query_to_pass(self) -> str:
        pairs = self.request.query.split("&")
        query = "&".join(pair for pair in pairs if pair.partition("=")[0] not in _CREDENTIALS)
        return query and f"?{query}"

    def sign_in(self, query: str) -> None:
        self.redirect(f"{self.get_login_url()}?next={quote(self.request.path + query)}")

    def vouch(self, headers: httputil.HTTPHeaders) -> None:
        """Whoever may use this server is the one user whose token it has."""

    def check_xsrf_cookie(self) -> None:
        """TensorBoard and VS Code post without Jupyter's token. Their origin is still checked."""
        if not self.request.path.removeprefix(self.base_url).startswith((VSCODE, TENSORBOARD)):
            super().check_xsrf_cookie()

    async def admit(self) -> None:
        if not self.current_user:
            raise web.HTTPError(403, "Sign in, or send the token.")
        socket_wanted = "Upgrade" in self.request.headers
        action = HTTP_METHOD_TO_AUTH_ACTION["WEBSOCKET" if socket_wanted else self.request.method]
        allowed = self.authorizer.is_authorized(self, self.current_user, action, self.auth_resource)
        if not (await ensure_async(allowed) and self.check_origin()):
            raise web.HTTPError(403, "This request is not allowed.")
        if self._ide and self._path.startswith(f"{self._ide}files/"):
            self.check_xsrf_cookie()  # as Jupyter does, so that other sites cannot embed files
        if self._path.startswith(VSCODE) and self.is_embedded_elsewhere():
            raise web.HTTPError(403, "Another site cannot load a machine's files.")

    def is_embedded_elsewhere(self) -> bool:
        headers = self.request.headers
        foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        return foreign and headers.get("Sec-Fetch-Dest") != "document"

    async def forward(self, query: str) -> None:
        address, stream = await self._reach()
        self._their_base = "/" if address.socket else urlsplit(address.url).path.rstrip("/") + "/"
        headers = self.request.headers.copy()
        for name in _NOT_SENT:
            headers.pop(name, None)
        if not self._path.startswith(VSCODE):  # whose scripts are large, and pass unread
            headers.pop("Accept-Encoding", None)
        headers["Authorization"] = f"token {address.token}"
        headers[ROOT_HEADER] = quote(self.serverapp.root_dir if self.serverapp else "/")
        self.vouch(headers)
        if not address.socket:
            headers["Host"] = urlsplit(address.url).netloc
        method, uri = str(self.request.method), self._their_base + self._path + query
        if self._path.startswith((IDE, VSCODE)) and "Upgrade" in headers:  # as bytes, of any size
            stream.write(request_head(method, uri, headers))
            return splice(self.detach(), stream)
        headers["Connection"] = "close"
        headers.pop("Upgrade", None)
        headers.pop("Transfer-Encoding", None)  # tornado frames the body anew
        limits = HTTP1ConnectionParameters(max_body_size=MAX_UPLOAD, chunk_size=2**20)
        self._upstream = HTTP1Connection(outlast_refusal(stream), True, limits)
        self._upstream.write_headers(httputil.RequestStartLine(method, uri, "HTTP/1.1"), headers)
        self._reply = _Reply(self)
        # At once, since the hub may refuse a request before its body has come.
        self._replied = asyncio.create_task(self._read_reply(self._upstream))
        assert isinstance(self.request.connection, HTTP1Connection)
        return self.request.connection.set_max_body_size(2**63)  # the hub says what is too much

    async def data_received(self, chunk: bytes) -> None:
        if self._upstream:
            with suppress(StreamClosedError):  # it was refused early, and the reply says why
                await self._upstream.write(chunk)

    async def _read_reply(self, upstream: HTTP1Connection) -> None:
        with suppress(StreamClosedError):
            await upstream.read_response(self._reply)

    async def _pass_on(self) -> None:
        assert self._upstream
        self.has_whole_request = True
        with suppress(StreamClosedError, httputil.HTTPOutputError):  # as after an early refusal
            self._upstream.finish()
        await self._replied
        if self._reply.complete:
            return
        if not self._headers_written:
            raise Unavailable("The hub went away before it answered. Try again.")
        self.detach().close()  # finishing would pass a part off as the whole

    get = head = post = put = patch = delete = options = web.authenticated(_pass_on)

    def rebase(self, data: bytes) -> bytes:
        """An IDE cannot know under which server's base URL it is shown."""
        if not self._ide:
            return data
        return data.replace(
            (self._their_base + self._ide).encode(), (self.base_url + self._ide).encode()
        )

    def holds_links(self, content_type: str) -> bool:
        path = self._path.removeprefix(self._ide)
        page = content_type.startswith("text/html") and not path.startswith("files/")
        return (
            bool(self._ide) and self.request.method == "GET" and (page or path == "api/kernelspecs")
        )

    def redirect(self, url: str, permanent: bool = False, status: int | None = None) -> None:
        self.set_header("Connection", "close")
        super().redirect(url, permanent, status)

    def compute_etag(self) -> None:
        return None

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.on_finish()

    def on_finish(self) -> None:
        if self._upstream:
            self._upstream.close()

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if not isinstance(error, XzError):
            error = XzError(getattr(error, "log_message", None) or f"{self._reason}.")
            error.code, error.http_status = "refused", status_code
        self.set_status(error.http_status)
        self.set_header("Connection", "close")  # tornado hangs up when it has not read the body
        self.finish(error.to_json())

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, XzError | web.HTTPError):
            super().log_exception(typ, value, tb)


class _Reply(httputil.HTTPMessageDelegate):
    """Streams the hub's reply to the visitor, at the visitor's pace."""

    def __init__(self, relay: Relay) -> None:
        self.complete = False
        self._relay = relay
        self._held: bytearray | None = None

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        relay = self._relay
        relay.set_status(start_line.code, start_line.reason)
        if not relay.has_whole_request:  # tornado hangs up when it has not read the body
            relay.set_header("Connection", "close")
        if relay.holds_links(headers.get("Content-Type", "")):
            self._held = bytearray()
            headers.pop("Content-Length", None)
        for name in headers:
            if name not in _NOT_RETURNED:
                value = headers[name].encode("latin-1")
                is_path = name == "Location" and value.startswith(b"/")
                relay.set_header(name, relay.rebase(value) if is_path else value)
        if relay.request.path.endswith("/vscode-remote-resource"):  # a user's file, as in /files
            relay.add_header("Content-Security-Policy", "sandbox")

    async def data_received(self, chunk: bytes) -> None:
        if self._held is not None:
            self._held += chunk
        else:
            with suppress(StreamClosedError):
                self._relay.write(chunk)
                await self._relay.flush()

    def finish(self) -> None:
        self.complete = True
        if self._held:
            self._relay.write(self._relay.rebase(bytes(self._held)))
        if not self._relay.has_whole_request:
            self._relay.finish()
