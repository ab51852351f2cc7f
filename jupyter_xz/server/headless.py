"""The hub with no JupyterLab: `python -m jupyter_xz.server.headless [--XzApp.setting=...]`."""

import os
import secrets
import sys
from typing import Any

from jupyter_server.auth.authorizer import Authorizer
from jupyter_server.serverapp import ServerApp
from traitlets.config import Config

from jupyter_xz.server.extension import XzApp
from jupyter_xz.specs.address import is_team_home
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.paths import xz_home


class HubOnly(Authorizer):
    """Offers no kernels, terminals or files of its own."""

    def is_authorized(self, handler: Any, user: Any, action: str, resource: str) -> bool:
        return resource in ("xz", "api")


class Headless(XzApp):
    load_other_extensions = False

    def other_hub(self) -> None:
        return None

    def may_hold(self) -> bool:
        return True

    async def _start_jupyter_server_extension(self, serverapp: ServerApp) -> None:
        try:
            problem = None if self.claim() else f"A hub is running already for {xz_home()}."
        except Exception as error:  # Jupyter would log it and carry on, with no hub
            problem = str(error) if isinstance(error, XzError) else repr(error)
        if problem:
            print(f"Error: {problem}", file=sys.stderr, flush=True)
            serverapp.remove_server_info_file()
            serverapp.remove_browser_open_files()
            os._exit(1)
        where = xz_home() / "hub.json"
        print(f"The hub is at {self.own_url()} (its token is in {where}).", flush=True)

    def after_shutdown(self) -> None:
        assert self.serverapp
        self.serverapp.stop()


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    return [{"module": __name__, "app": Headless}]


def main() -> None:
    os.environ.pop("XZ_URL", None)
    given = os.environ.pop("XZ_TOKEN", None) or os.environ.pop("JUPYTER_TOKEN", None)
    settings = {
        "ServerApp": {
            "jpserver_extensions": {"jupyter_xz.server.headless": True},
            "authorizer_class": HubOnly,
            "terminals_enabled": False,
            "open_browser": False,
            "allow_root": True,
            "log_level": "WARN",
        },
        # A token that Jupyter made up would be printed, and so would reach the log.
        "IdentityProvider": {"token": given or secrets.token_hex(24)},
    }
    config = Config(settings)
    if is_team_home(xz_home()):
        from jupyter_xz.server.team.app import configure

        configure(config)
    server = ServerApp.instance(config=config)
    server.initialize(sys.argv[1:], find_extensions=False)
    server.start()


if __name__ == "__main__":
    main()
