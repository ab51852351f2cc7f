"""Find the user's login to a registry, where `docker login` or `podman login` put it."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.images import DOCKER_HUB, Reference

TOKEN_USER = "<token>"  # Docker's name for a login whose secret is an OAuth refresh token
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)


def _files() -> list[Path]:
    home, get = Path.home(), os.environ.get
    files = [
        get("REGISTRY_AUTH_FILE"),
        Path(get("DOCKER_CONFIG") or home / ".docker", "config.json"),
        Path(runtime, "containers/auth.json")
        if (runtime := get("XDG_RUNTIME_DIR"))
        else f"/run/containers/{os.getuid()}/auth.json",
        Path(get("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json"),
    ]
    return [Path(file) for file in files if file and os.path.isfile(file)]


def find_login(reference: Reference) -> Login | None:
    for file in _files():
        try:
            if login := _login_in(json.loads(file.read_bytes().strip() or "{}"), reference):
                return login
        except (ValueError, AttributeError, TypeError, KeyError):
            raise XzError(
                f"The login file {file} is damaged. Repair or delete it, and log in again."
            ) from None
    return None


def _login_in(settings: dict[str, dict[str, object]], reference: Reference) -> Login | None:
    helpers = {_scope(key): name for key, name in (settings.get("credHelpers") or {}).items()}
    helper = helpers.get(reference.registry) or settings.get("credsStore")
    if helper and (login := _ask_helper(str(helper), reference.registry)):
        return login
    # Podman also files logins by repository, and the longest match counts.
    entries = {_scope(key): entry for key, entry in (settings.get("auths") or {}).items()}
    scope = f"{reference.registry}/{reference.repository}"
    while scope and scope not in entries:
        scope = scope.rpartition("/")[0]
    entry = entries.get(scope)
    if not isinstance(entry, dict):
        return None
    if entry.get("identitytoken"):
        return Login(TOKEN_USER, entry["identitytoken"])
    if entry.get("auth"):
        user, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
        return Login(user, secret)
    return Login(entry["username"], entry["password"]) if entry.get("username") else None


def _scope(key: str) -> str:
    scope = key.partition("://")[2].partition("/")[0] if "://" in key else key.rstrip("/")
    return DOCKER_HUB if scope in ("index.docker.io", "registry-1.docker.io") else scope


def _ask_helper(helper: str, registry: str) -> Login | None:
    program = f"docker-credential-{helper}"
    server = _DOCKER_HUB_KEY if registry == DOCKER_HUB else registry
    try:
        answer = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise XzError(f"The credential helper {program} did not run: {error}.") from None
    if answer.returncode:  # it holds no login for this registry
        return None
    found = json.loads(answer.stdout)
    return Login(found["Username"], found["Secret"]) if found.get("Secret") else None
