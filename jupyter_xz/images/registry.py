"""Push images to, and pull them from, an OCI registry.

The `oras` package was no option: it holds a whole blob in memory to push it.
"""

import base64
import hashlib
import json
import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path
from urllib.request import parse_http_list, parse_keqv_list

import httpx

from jupyter_xz.images.jobs import Job
from jupyter_xz.images.layers import CHUNK
from jupyter_xz.images.logins import TOKEN_USER, find_login
from jupyter_xz.images.store import INDEX, LAYER, MANIFEST, Json, Store, architecture
from jupyter_xz.specs.errors import NotFound, Unavailable, XzError
from jupyter_xz.specs.images import DOCKER_HUB, Reference

_DOCKER = "application/vnd.docker."
_ACCEPT = ", ".join(
    [MANIFEST, INDEX, *(f"{_DOCKER}distribution.manifest.{v}+json" for v in ("v2", "list.v2"))]
)
_LARGEST_MANIFEST = 4 * 1024 * 1024
_TRIES = 4


def _trust(registry: str) -> ssl.SSLContext:
    """The system's authorities, and any that Docker or Podman was given for this registry."""
    files: list[Path] = []
    for folder in ("/etc/docker", "/etc/containers", Path.home() / ".config/containers"):
        certificates = Path(folder, "certs.d", registry)
        files += certificates.glob("*.crt") if os.access(certificates, os.R_OK) else ()
    return _context(tuple((file, file.stat().st_mtime_ns) for file in files))


@lru_cache(8)  # reading the system's authorities takes a fifth of a second
def _context(files: tuple[tuple[Path, int], ...]) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()
    for file, _ in files:
        context.load_verify_locations(file)
    return context


class Repository:
    """One repository of a registry. Close it after use."""

    def __init__(self, reference: Reference, job: Job) -> None:
        self._reference, self._begin, self._advance = reference, job.begin, job.advance
        registry = reference.registry
        host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        self._url = httpx.URL(f"https://{host}/v2/{reference.repository}/")
        self._may_be_plain = reference.may_be_plain
        self._authorization: str | None = None
        self._scopes: list[str] = []
        self._client = httpx.Client(
            verify=_trust(registry),
            timeout=httpx.Timeout(300, connect=15),
            follow_redirects=True,
            trust_env=not reference.is_loopback,
        )

    def close(self) -> None:
        self._client.close()

    def push(self, store: Store, manifest: str, mount_from: Reference | None = None) -> str:
        """Send the blobs that the registry lacks, then the tag. Returns the full reference."""
        self._scopes = [f"repository:{self._reference.repository}:pull,push"]
        source = None
        if mount_from and mount_from.registry == self._reference.registry:
            source = mount_from.repository
            self._scopes.append(f"repository:{source}:pull")
        body = store.read(manifest)
        blobs = {entry["digest"]: entry["size"] for entry in (*body["layers"], body["config"])}
        self._begin(f"Asking {self._reference.registry} what it has", 0)
        lacking = {
            digest: store.present(digest)
            for digest in blobs
            if self._request("HEAD", f"blobs/{digest}", allowed=404).status_code == 404
        }
        self._begin(f"Pushing to {self._reference}", sum(blobs[digest] for digest in lacking))
        for digest, path in lacking.items():
            self._upload(digest, path, source)
        self._advance(0)
        self._request(
            "PUT",
            f"manifests/{self._reference.tag}",
            headers={"Content-Type": MANIFEST},
            content=lambda: store.path(manifest).read_bytes(),
        )
        return f"{self._reference}@{manifest}"

    def has_image(self) -> bool:
        self._scopes = [f"repository:{self._reference.repository}:pull"]
        path = f"manifests/{self._reference.digest or self._reference.tag}"
        return self._request("HEAD", path, headers={"Accept": _ACCEPT}, allowed=404).is_success

    def check_push(self) -> None:
        """Open an upload and give it up, which leaves nothing in the registry."""
        self._scopes = [f"repository:{self._reference.repository}:pull,push"]
        opened = self._request("POST", "blobs/uploads/")
        with suppress(XzError):
            self._request("DELETE", opened.url.join(opened.headers.get("Location", "")), tries=1)

    def _upload(self, digest: str, path: Path, source: str | None) -> None:
        size, sent = path.stat().st_size, 0

        def chunks() -> Iterator[bytes]:
            nonlocal sent
            self._advance(-sent)
            sent = 0
            with path.open("rb") as file:
                for chunk in iter(partial(file.read, CHUNK), b""):
                    sent += len(chunk)
                    self._advance(len(chunk))
                    yield chunk

        for left in reversed(range(_TRIES)):
            query = f"?mount={digest}&from={source}" if source else ""
            opened = self._request("POST", f"blobs/uploads/{query}")
            if opened.status_code == 201:  # it linked the blob from the base's repository
                return self._advance(size - sent)
            target = opened.url.join(opened.headers.get("Location", ""))
            try:
                # A registry refuses an upload's address once part of a body has reached it, so a
                # failed attempt opens a new one. That also renews a token that ran out meanwhile.
                self._request(
                    "PUT",
                    target.copy_merge_params({"digest": digest}),
                    headers={
                        "Content-Type": "application/octet-stream",
                        "Content-Length": f"{size}",
                    },
                    content=chunks,
                    tries=1,
                )
            except Unavailable:
                if not left:
                    raise
            else:
                break
        return None

    def pull(self, store: Store) -> str:
        """Fetch this computer's variant of the image into `store`. Returns its manifest there."""
        self._scopes = [f"repository:{self._reference.repository}:pull"]
        self._begin(f"Looking up {self._reference}", 0)
        body = self._manifest(self._reference.digest or str(self._reference.tag))
        try:
            if "manifests" in body:
                body = self._manifest(self._variant(body["manifests"]))
            layers = [
                {**entry, "mediaType": LAYER} if entry["mediaType"].endswith(".gzip") else entry
                for entry in body["layers"]
            ]
            blobs = {entry["digest"]: entry["size"] for entry in (body["config"], *layers)}
        except (KeyError, TypeError):
            raise XzError(f"{self._reference} is not an OCI or Docker v2 image.") from None
        lacking = [digest for digest in blobs if not store.path(digest).exists()]
        self._begin(f"Fetching {self._reference}", sum(blobs[digest] for digest in lacking))
        for digest in lacking:
            with closing(self._request("GET", f"blobs/{digest}", stream=True)) as reply:
                store.put(self._read(reply, blobs[digest]), expected=digest)
        return store.put_manifest(body["config"], layers)

    def _variant(self, entries: list[Json]) -> str:
        for entry in entries:
            offered = entry.get("platform", {})
            if (offered.get("os"), offered.get("architecture")) == ("linux", architecture()):
                return str(entry["digest"])
        raise XzError(f"{self._reference} has no variant for linux/{architecture()}.")

    def _manifest(self, name: str) -> Json:
        reply = self._request("GET", f"manifests/{name}", headers={"Accept": _ACCEPT}, stream=True)
        with closing(reply):
            data = b"".join(self._read(reply, _LARGEST_MANIFEST))
        if name.startswith("sha256:") and name[7:] != hashlib.sha256(data).hexdigest():
            raise XzError(f"The manifest of {self._reference} does not match its digest.")
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise XzError(f"{self._reference.registry} is not an image registry.") from None

    def _read(self, reply: httpx.Response, most: int) -> Iterator[bytes]:
        try:
            for chunk in reply.iter_bytes(CHUNK):
                if (most := most - len(chunk)) < 0:
                    raise XzError(f"{self._reference.registry} sent more than it should have.")
                self._advance(len(chunk))
                yield chunk
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None

    def _request(
        self,
        method: str,
        path: str | httpx.URL,
        *,
        headers: dict[str, str] | None = None,
        content: Callable[[], bytes | Iterator[bytes]] | None = None,
        stream: bool = False,
        allowed: int | None = None,
        tries: int = _TRIES,
    ) -> httpx.Response:
        """Send a request, logging in when asked to, and trying again after passing trouble."""
        failures = logins = 0
        while True:
            self._advance(0)
            url = self._url.join(path)
            sent = dict(headers or {})
            if self._authorization and url.netloc == self._url.netloc:
                sent["Authorization"] = self._authorization
            request = self._client.build_request(
                method, url, headers=sent, content=content() if content else None
            )
            try:
                reply = self._client.send(request, stream=True)
                if not (stream and reply.is_success):
                    reply.read()
                if reply.is_success or reply.status_code == allowed:
                    return reply
                if reply.status_code == 401 and logins < 2 and url.netloc == self._url.netloc:
                    logins += 1
                    self._log_in(reply.headers.get("WWW-Authenticate", ""))
                    if tries > 1:
                        continue
                    raise Unavailable(self._refusal(reply).message)
                failure = self._refusal(reply)
            except httpx.HTTPError as error:
                if self._may_be_plain and "[SSL" in str(error) and "CERTIFICATE" not in str(error):
                    self._url, self._may_be_plain = self._url.copy_with(scheme="http"), False
                    continue
                failure = self._unreachable(error)
            failures += 1
            if failures >= tries or not isinstance(failure, Unavailable):
                raise failure
            time.sleep(0.1 * 3**failures)

    def _log_in(self, challenge: str) -> None:
        scheme, _, rest = challenge.partition(" ")
        login = find_login(self._reference)
        pair = base64.b64encode(f"{login.user}:{login.secret}".encode()).decode() if login else None
        if scheme.lower() != "bearer":
            self._authorization = pair and f"Basic {pair}"
            return
        fields = parse_keqv_list([item for item in parse_http_list(rest) if "=" in item])
        realm = httpx.URL(fields.get("realm", ""))
        if realm.scheme not in ("https", self._url.scheme):
            raise XzError(f"{self._reference.registry} asks for a login over plain HTTP.")
        service = fields.get("service", "")
        if login and login.user == TOKEN_USER:
            form = {"grant_type": "refresh_token", "refresh_token": login.secret}
            form.update(service=service, scope=" ".join(self._scopes), client_id="jupyter-xz")
            reply = self._client.post(realm, data=form, follow_redirects=False)
        else:
            reply = self._client.get(
                realm.copy_merge_params({"service": service, "scope": self._scopes}),
                headers={"Authorization": f"Basic {pair}"} if pair else {},
            )
        if not reply.is_success:
            raise self._refusal(reply)
        try:
            token = reply.json().get("token") or reply.json()["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise XzError(f"{self._reference.registry} gave no token for the login.") from None
        self._authorization = f"Bearer {token}"

    def _refusal(self, reply: httpx.Response) -> XzError:
        registry, status = self._reference.registry, reply.status_code
        if status in (401, 403):
            return XzError(
                f"{registry} refused access to {self._reference.repository}. Check the name, and "
                f"run `docker login {registry}` or `podman login {registry}` where the hub runs."
            )
        if status == 404 and reply.request.method == "GET":
            return NotFound(f"{self._reference} was not found, or a part of it is missing.")
        try:
            said = "; ".join(str(error["message"]) for error in reply.json()["errors"])
        except (ValueError, KeyError, TypeError):
            said = reply.reason_phrase
        kind = Unavailable if status in (408, 429) or status >= 500 else XzError
        return kind(f"{registry} answered {status} for {self._reference}: {said[:300]}.")

    def _unreachable(self, error: httpx.HTTPError) -> Unavailable:
        hint = (
            " For a private authority or plain HTTP, see Registries in docs/saving.md."
            if "[SSL" in str(error)
            else ""
        )
        cause = str(error).rstrip(".") or type(error).__name__
        return Unavailable(f"{self._reference.registry} did not answer: {cause}.{hint}")
