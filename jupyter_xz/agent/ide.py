"""A machine's own JupyterLab, which listens on a private Unix socket and nowhere else."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from jupyter_core.paths import jupyter_config_dir

from jupyter_xz.agent.environment import Environment
from jupyter_xz.specs import lean
from jupyter_xz.specs.nodes import IDE_SOCKET, NodePlan

_LOG = "ide.log"


class Ide:
    def __init__(
        self, plan: NodePlan, environment: Environment, mask: Callable[[str], str]
    ) -> None:
        self._plan = plan
        self._environment = environment
        self._home = Path(plan.sockets, "jupyter")
        self._socket = Path(plan.sockets, IDE_SOCKET)
        self._client = httpx.Client(
            transport=httpx.HTTPTransport(uds=str(self._socket), verify=False),
            base_url=f"http://localhost/{plan.ide_path}",
            trust_env=False,
        )
        self._write_settings()
        self.process = self._spawn()
        self._logging = threading.Thread(target=self._log, args=(mask,), daemon=True)
        self._logging.start()

    def get(self, path: str) -> Any:
        """A reply of its REST API, or None if it gives none."""
        with suppress(httpx.HTTPError):
            return self._client.get(path).raise_for_status().json()
        return None

    def last_words(self) -> str:
        self._logging.join(2)
        log = Path(self._plan.folder, _LOG)
        text = log.read_text(errors="replace").strip() if log.exists() else ""
        return f"{(text or 'no output').splitlines()[-1][:500]} (see {log})"

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def _spawn(self) -> subprocess.Popen[str]:
        self._socket.unlink(missing_ok=True)
        given, folder = self._environment.variables, self._environment.folder

        def search(name: str, *first: Path) -> str:
            return os.pathsep.join(filter(None, [*map(str, first), given.get(name)]))

        # The user's server settings, such as a port or a password, are for their own server.
        # Their JupyterLab preferences do apply here.
        env = given | {
            "JUPYTER_CONFIG_DIR": str(self._home),
            "JUPYTER_CONFIG_PATH": search(
                "JUPYTER_CONFIG_PATH", self._home, folder / "etc/jupyter"
            ),
            "JUPYTER_PATH": search("JUPYTER_PATH", self._home, folder / "share/jupyter"),
            "JUPYTER_RUNTIME_DIR": self._plan.sockets,
            "JUPYTERLAB_SETTINGS_DIR": str(Path(jupyter_config_dir(), "lab", "user-settings")),
            "JUPYTERLAB_WORKSPACES_DIR": str(Path(self._plan.state, "workspaces")),
        }
        return subprocess.Popen(
            lean.command("jupyterlab"),
            env=env,
            cwd=self._plan.sockets,  # where no file of the user's can shadow a module
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )

    def _log(self, mask: Callable[[str], str]) -> None:
        """Kernels write here too, and what they print may hold a secret."""
        for line in self.process.stdout or ():
            with suppress(OSError), Path(self._plan.folder, _LOG).open("a") as log:
                log.write(mask(line))

    def _write_settings(self) -> None:
        plan = self._plan
        kernel = self._home / "kernels" / "python3"
        kernel.mkdir(parents=True, exist_ok=True)
        launch = [self._environment.python, "-Xfrozen_modules=off", "-m", "ipykernel_launcher"]
        spec = {
            "argv": [*launch, "-f", "{connection_file}"],
            "display_name": f"Python 3 ({plan.name})",
            "language": "python",
            "metadata": {"debugger": True},
        }
        (kernel / "kernel.json").write_text(json.dumps(spec))
        for logo in Path(sys.prefix, "share/jupyter/kernels/python3").glob("logo-*"):
            shutil.copy(logo, kernel)
        settings = {
            # The hub's server checks the token, the origin and XSRF. Only it can reach the socket.
            "ServerApp": {
                "sock": str(self._socket),
                "sock_mode": "0600",
                "base_url": f"/{plan.ide_path}",
                "root_dir": plan.work,
                "open_browser": False,
                "allow_root": True,
                "allow_remote_access": True,
                "disable_check_xsrf": True,
                "quit_button": False,
                "identity_provider_class": "jupyter_xz.agent.ide_identity.Owner",
                "terminado_settings": {"shell_command": self._shell()},
                "tornado_settings": {"websocket_max_message_size": 2**30},
            },
            "IdentityProvider": {"token": ""},
            "KernelManager": {"transport": "ipc"},  # any local user can read a TCP kernel's output
            "FileContentsManager": {"preferred_dir": "cache", "delete_to_trash": False},
            "LabApp": {
                "news_url": None,
                "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
                "extension_manager": "readonly",  # it would install into the host's Python
            },
        }
        (self._home / "jupyter_server_config.json").write_text(json.dumps(settings))
        page = {"xzMachine": plan.name, "xzIdePath": plan.ide_path, "buildCheck": False}
        (self._home / "labconfig").mkdir(exist_ok=True)
        (self._home / "labconfig" / "page_config.json").write_text(json.dumps(page))

    def _shell(self) -> list[str]:
        """The user's start-up files often put another Python first, so ours is put back after."""
        shell = shutil.which(self._environment.variables.get("SHELL", "bash")) or "/bin/sh"
        if Path(shell).name != "bash":
            return [shell]
        first = "".join(shlex.quote(folder) + ":" for folder in self._environment.first_on_path)
        script = self._home / "bashrc"
        script.write_text(f'[ ! -f ~/.bashrc ] || . ~/.bashrc\nPATH={first}"$PATH"\n')
        return [shell, "--rcfile", str(script)]
