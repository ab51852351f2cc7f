"""Holds the hub in this Jupyter server, unless another process does."""

import asyncio
import logging
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from tornado import web
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_unix_socket

from jupyter_xz.hub.core import Hub, Settings
from jupyter_xz.server.api import Context, application
from jupyter_xz.specs.address import HubFile
from jupyter_xz.specs.nodes import HUB_SOCKET
from jupyter_xz.specs.paths import socket_folder


class Host:
    def __init__(
        self, home: Path, settings: Settings, log: logging.Logger, on_shutdown: Callable[[], None]
    ) -> None:
        self.home = home
        self._settings = settings
        self._log = log
        self._on_shutdown = on_shutdown
        self._lock = FileLock(home / "hub.lock", thread_local=False)
        self._held: tuple[Context, HTTPServer] | None = None

    @property
    def hub(self) -> Hub:
        if not self._held:
            raise web.HTTPError(503, "The hub is starting or stopping.")
        return self._held[0].hub

    def claim(self, url: str, token: str) -> bool:
        """Become the hub if there is none, and say whether this process is it."""
        if self._held:
            return True
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        folder = socket_folder()
        try:
            self._open(str(Path(folder, HUB_SOCKET)), url, token)
        except BaseException:
            self.release()
            shutil.rmtree(folder, ignore_errors=True)
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        if self._held:
            (context, server), self._held = self._held, None
            HubFile.remove(self.home)
            server.stop()
            context.pool.shutdown(wait=False, cancel_futures=True)
            context.hub.close()
            shutil.rmtree(Path(context.hub.socket).parent, ignore_errors=True)
            self._lock.release()

    def _open(self, path: str, url: str, token: str) -> None:
        if self.home.stat().st_uid == os.getuid():
            self.home.chmod(0o700)  # caches, logs and outputs are all under it
        if killed := HubFile.read(self.home):
            shutil.rmtree(Path(killed.socket).parent, ignore_errors=True)
        loop = asyncio.get_running_loop()
        listener = bind_unix_socket(path, backlog=1024)
        hub = Hub(
            self.home,
            self._settings,
            socket=path,
            url=url,
            log=self._log,
            # A moment later, so that the request that asked gets its reply.
            shut_down=lambda: loop.call_soon_threadsafe(loop.call_later, 0.1, self._shut_down),
        )
        context = Context(hub, secrets.token_urlsafe(32))
        server = HTTPServer(application(context), max_body_size=2**63, chunk_size=2**20)
        server.add_socket(listener)
        self._held = context, server
        HubFile(pid=os.getpid(), socket=path, key=context.key, url=url, token=token).write(
            self.home
        )

    def _shut_down(self) -> None:
        self.release()
        self._on_shutdown()
