"""A machine's IDE, which listens on a private Unix socket and nowhere else."""

import json
import shlex
import shutil
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from jupyter_xz.agent.environment import Environment
from jupyter_xz.specs.nodes import IDE_SOCKET, NodePlan

_LOG = "ide.log"


class Ide(ABC):
    title: str
    health: str  # a path that it answers once it is ready

    def __init__(
        self, plan: NodePlan, environment: Environment, mask: Callable[[str], str]
    ) -> None:
        self._plan = plan
        self._environment = environment
        self._home = Path(plan.sockets, "jupyter")
        self._socket = Path(plan.sockets, IDE_SOCKET)
        self._client = httpx.Client(
            transport=httpx.HTTPTransport(uds=str(self._socket), verify=False),
            base_url="http://localhost/",
            trust_env=False,
        )
        self._socket.unlink(missing_ok=True)
        self._write_kernel()
        command, variables = self._prepare()
        self.process = subprocess.Popen(
            command,
            env=environment.variables | variables,
            cwd=plan.sockets,  # where no file of the user's can shadow a module
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._logging = threading.Thread(target=self._log, args=(mask,), daemon=True)
        self._logging.start()

    @abstractmethod
    def _prepare(self) -> tuple[list[str], dict[str, str]]:
        """Write its settings. Gives its command, and the variables that it needs."""

    @abstractmethod
    def signs_of_use(self) -> object | None:
        """A value that changes when someone uses it, or None while it is busy."""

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

    def _log(self, mask: Callable[[str], str]) -> None:
        """Kernels write here too, and what they print may hold a secret."""
        for line in self.process.stdout or ():
            with suppress(OSError), Path(self._plan.folder, _LOG).open("a") as log:
                log.write(mask(line))

    def _write_kernel(self) -> None:
        kernel = self._home / "kernels" / "python3"
        kernel.mkdir(parents=True, exist_ok=True)
        launch = [self._environment.python, "-Xfrozen_modules=off", "-m", "ipykernel_launcher"]
        spec = {
            "argv": [*launch, "-f", "{connection_file}"],
            "display_name": f"Python 3 ({self._plan.name})",
            "language": "python",
            "metadata": {"debugger": True},
        }
        (kernel / "kernel.json").write_text(json.dumps(spec))
        for logo in Path(sys.prefix, "share/jupyter/kernels/python3").glob("logo-*"):
            shutil.copy(logo, kernel)

    def _shell(self) -> list[str]:
        """The user's start-up files often put another Python first, so ours is put back after."""
        shell = shutil.which(self._environment.variables.get("SHELL", "bash")) or "/bin/sh"
        if Path(shell).name != "bash":
            return [shell]
        first = "".join(shlex.quote(folder) + ":" for folder in self._environment.first_on_path)
        last = shlex.quote(str(self._environment.folder / "bin"))
        script = self._home / "bashrc"
        script.write_text(
            f'[ ! -f ~/.bashrc ] || . ~/.bashrc\nPATH={first}"$PATH":{last}\n'
            'eval "$(jupyter-xz completion bash </dev/null)"\n'
        )
        return [shell, "--rcfile", str(script)]
