"""The page at a team hub's own address: JupyterLab's frame around our sidebar, and no more."""

import json
from pathlib import Path
from typing import Any

from traitlets.config import Config

RESOURCES = ("jupyterlab:settings", "jupyterlab:translations")  # which it reads
_OURS = "jupyter-xz"
_KEPT = (
    *("application", "apputils", "services", "shortcuts", "translation"),
    *("theme-light", "theme-dark", "theme-dark-high-contrast", "ui-components"),
)
# Of the packages that are kept, these need kernels or files, or have a stand-in of ours.
_DROPPED = (
    "application-extension:logo",
    "application-extension:property-inspector",
    "apputils-extension:announcements",
    "apputils-extension:kernel-status",
    "apputils-extension:licenses-plugin",
    "apputils-extension:resolver",
    "apputils-extension:running-sessions-status",
    "apputils-extension:subshell-settings",
    "apputils-extension:workspaces",
    "services-extension:server-settings",
)


def configure(config: Config) -> None:
    config.ServerApp.jpserver_extensions["jupyterlab"] = True
    config.ServerApp.default_url = "/lab"
    config.ServerApp.quit_button = False
    config.ServerApp.tornado_settings = {"page_config_hook": _page_config}
    config.LabApp.extension_manager = "readonly"
    config.LabApp.news_url = None
    config.LabApp.log_level = "WARN"


def _page_config(handler: Any, shared: dict[str, Any]) -> dict[str, Any]:
    built = json.loads(Path(handler.extensionapp.app_dir, "static", "package.json").read_bytes())
    packages = [*built["jupyterlab"]["extensions"], *built["jupyterlab"]["mimeExtensions"]]
    kept = [f"@jupyterlab/{name}-extension" for name in _KEPT]
    return shared | {
        "xzTeamPage": True,
        "xzUser": handler.current_user.username if handler.current_user else "",
        "appName": _OURS,
        "buildAvailable": False,
        "buildCheck": False,
        "federated_extensions": [e for e in shared["federated_extensions"] if e["name"] == _OURS],
        "disabledExtensions": [
            *(name for name in packages if name not in kept),
            *(f"@jupyterlab/{plugin}" for plugin in _DROPPED),
        ],
    }
