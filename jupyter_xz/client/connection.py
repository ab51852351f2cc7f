"""Requests to the hub, with its errors raised as ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from jupyter_xz.client.discovery import ensure_hub
from jupyter_xz.specs.address import API, Address, named_address
from jupyter_xz.specs.errors import BadInput, Forbidden, Unavailable, XzError

_TIMEOUT = httpx.Timeout(None, connect=15)  # an upload, a sync or a save takes as long as it takes


def segment(name: str) -> str:
    """A name as one segment of a path."""
    if name.strip(".") == "":
        raise BadInput(f"{name!r} is not a name.")
    return quote(name, safe="", errors="replace")


class Connection:
    def __init__(self, address: Address | None = None) -> None:
        """With no address: `$XZ_URL`, or else this computer's hub, which is started if need be."""
        self._fixed = address or named_address()
        self._client: httpx.Client | None = None

    def call(self, method: str, path: str, **request: Any) -> Any:
        """The parsed reply. `request` is `json`, `params` or `content`, as for httpx."""
        with self._request(method, path, request) as response:
            return response.json() if response.read() else None

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[Iterator[bytes]]:
        with self._request(method, path, request) as response:
            yield response.iter_bytes()

    @contextmanager
    def _request(self, method: str, path: str, request: dict[str, Any]) -> Iterator[httpx.Response]:
        params = request.get("params") or {}
        request["params"] = {name: value for name, value in params.items() if value is not None}
        try:
            response = self._send(method, path, request)
            try:
                if not response.is_success:
                    raise _error(response)
                yield response
            finally:
                response.close()
        except httpx.TransportError as error:
            where = f" at {self._fixed.url}" if self._fixed else ""
            raise Unavailable(f"The connection to the hub{where} failed: {error}") from error
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise BadInput(f"The request cannot be sent: {error}") from error

    def _send(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        def send() -> httpx.Response:
            client = self._client = self._client or _open(self._fixed or ensure_hub().address)
            return client.send(client.build_request(method, path, **request), stream=True)

        try:
            return send()
        except httpx.TransportError as error:
            if not (method == "GET" or isinstance(error, httpx.ConnectError)):
                raise  # the hub may have acted on it
            self._client = None  # the hub has gone, and another may have come
            return send()


def connect() -> Connection:
    return Connection()


def _open(address: Address) -> httpx.Client:
    if not address.token.isascii() or not address.token.isprintable():
        raise BadInput("The hub's token holds characters that no token has. Check XZ_TOKEN.")
    headers = {"Authorization": f"token {address.token}"} if address.token else {}
    if address.socket:
        # A new connection each time: through a machine's tunnel, a kept one could be dead.
        limits = httpx.Limits(max_keepalive_connections=0)
        transport = httpx.HTTPTransport(uds=address.socket, verify=False, limits=limits)
        base = f"http://localhost/{API}"
        return httpx.Client(
            base_url=base, headers=headers, timeout=_TIMEOUT, transport=transport, trust_env=False
        )
    return httpx.Client(
        base_url=f"{address.url.rstrip('/')}/{API}", headers=headers, timeout=_TIMEOUT
    )


def _error(response: httpx.Response) -> XzError:
    response.read()
    try:
        error = XzError.from_json(response.json())
    except (ValueError, KeyError, AttributeError):
        status = f"{response.status_code} {response.reason_phrase}"
        error = Unavailable(f"The server answered {status}, as no hub does. Check XZ_URL.")
    if response.status_code == 403 and not isinstance(error, Forbidden):
        return XzError("The hub refused the token. Check XZ_TOKEN, or run `jupyter xz login`.")
    return error
