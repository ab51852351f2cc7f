"""The Jupyter server extension and its settings."""

import asyncio
import os
import time
from contextlib import suppress
from typing import Any

from jupyter_server.extension.application import ExtensionApp
from tornado.iostream import IOStream, StreamClosedError
from traitlets import Bool, List, Unicode

from jupyter_xz.server.own_files import OwnFolder
from jupyter_xz.server.relay import Relay, dial
from jupyter_xz.specs.address import Address, HubFile, is_team_home, named_address
from jupyter_xz.specs.errors import Unavailable, XzError
from jupyter_xz.specs.groups import DATA_CACHE_SIZE
from jupyter_xz.specs.paths import xz_home
from jupyter_xz.specs.units import parse_duration, parse_size

HANDOVER_SECONDS = 15


class XzApp(ExtensionApp):
    name = "xz"

    gpus = List(
        Unicode(),
        default_value=None,
        allow_none=True,
        help="The GPUs to hand out, as CUDA_VISIBLE_DEVICES names them. By default, all.",
    ).tag(config=True)
    sandbox = Bool(
        True, help="Give machines and tasks a private /work, where the system allows it."
    ).tag(config=True)
    pass_env = List(
        Unicode(),
        help="More of the hub's variables that machines and tasks inherit. Patterns may hold *.",
    ).tag(config=True)
    data_cache_size = Unicode(
        DATA_CACHE_SIZE, help="Of the cache that tasks on this computer mount datasets from."
    ).tag(config=True)
    prometheus = Unicode(
        help="The URL of a Prometheus server that has DCGM's metrics of this computer."
    ).tag(config=True)
    tensorboard_idle = Unicode(
        "15m", help="How long a TensorBoard runs on after its last request."
    ).tag(config=True)

    url = Unicode(help="Where browsers reach this server, if not where it listens.").tag(
        config=True
    )
    page_domain = Unicode(
        help="A team's hub serves each IDE and TensorBoard at xz-ID.DOMAIN. By default, its host."
    ).tag(config=True)

    def initialize_handlers(self) -> None:
        self.handlers += [
            (r"/xz/(?:api|ide|vscode|tensorboard)/.*", Relay, {"reach": self.reach}),
            (r"/xz/folder", OwnFolder),
        ]

    def initialize_settings(self) -> None:
        self.host: Any = None

    async def _start_jupyter_server_extension(self, serverapp: Any) -> None:
        try:
            self.claim()
        except (XzError, OSError) as error:
            self.log.error("The hub cannot start: %s", error)

    async def stop_extension(self) -> None:
        if self.host:
            self.host.release()

    def claim(self) -> bool:
        """Become the hub of `XZ_HOME`, unless there is one or the user has named another."""
        if self.other_hub() or not self.may_hold():
            return False
        # Imported late: the server inside a machine only relays, and starts sooner without them.
        from jupyter_xz.hub.core import Settings
        from jupyter_xz.server.host import Host

        if self.host is None:
            gpus = self.gpus if self.trait_has_value("gpus") else None
            settings = Settings(
                gpus=gpus,
                sandbox=self.sandbox,
                pass_env=tuple(self.pass_env),
                data_cache_bytes=parse_size(self.data_cache_size),
                prometheus=self.prometheus,
                tensorboard_idle=parse_duration(self.tensorboard_idle),
            )
            self.host = Host(xz_home(), settings, self.log, self.after_shutdown)
        return bool(self.host.claim(self.own_url(), self.own_token()))

    def other_hub(self) -> Address | None:
        return named_address()

    def may_hold(self) -> bool:
        """A team signs in at a server that has no kernels."""
        return not is_team_home(xz_home())

    def own_token(self) -> str:
        assert self.serverapp
        return str(self.serverapp.identity_provider.token)

    def own_url(self) -> str:
        assert self.serverapp
        given = self.url or os.environ.get("JUPYTERHUB_PUBLIC_URL")
        return f"{given.rstrip('/')}/" if given else self.serverapp.connection_url

    def after_shutdown(self) -> None:
        """A JupyterLab goes on, and becomes the hub again at its next request."""

    async def reach(self) -> tuple[Address, IOStream]:
        """Connect to the hub, and take its place if it has gone."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        while True:
            self.claim()
            address = self.other_hub() or ((file := HubFile.read(xz_home())) and file.address)
            with suppress(StreamClosedError, OSError):
                if address:
                    return address, await dial(address)
            if self.other_hub() or time.monotonic() > deadline:
                raise Unavailable("The hub does not answer. `jupyter xz doctor` may say why.")
            await asyncio.sleep(0.1)
