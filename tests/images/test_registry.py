"""Pushes and pulls against a real registry. A proxy in front adds tokens and faults."""

import base64
import json
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from jupyter_xz.images.jobs import Job
from jupyter_xz.images.logins import Login, find_login
from jupyter_xz.images.registry import Repository
from jupyter_xz.images.store import INDEX, MANIFEST, Store, architecture
from jupyter_xz.specs.errors import BadInput, NotFound, Unavailable, XzError
from jupyter_xz.specs.images import parse_reference
from tests.support.containers import (
    PASSWORD,
    USER,
    describe,
    export,
    running_registry,
    umoci_unpack,
)

BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(autouse=True)
def logins(registry, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("REGISTRY_AUTH_FILE", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", registry.login_folder(tmp_path / "docker"))
    return tmp_path / "docker/config.json"


@pytest.fixture
def image(box):
    for name in ("base", "added"):
        box.write(name, os.urandom(100_000).hex())
        box.save()
    return box


def repository(reference, advance=lambda _: None):
    job = Job()
    job.advance = advance
    return closing(Repository(parse_reference(reference), job))


def push(box, reference, mount_from=None, **options):
    with repository(reference, **options) as remote:
        return remote.push(box.store, box.manifest, mount_from and parse_reference(mount_from))


def test_a_push_sends_only_what_is_lacking_and_the_tag_last(image, registry, tmp_path):
    pushed = push(image, f"{registry.address}/team/app:v1")
    assert pushed == f"{registry.address}/team/app:v1@{image.manifest}"
    image.write("more")
    image.save()
    seen = len(registry.log)
    push(image, f"{registry.address}/team/app:v2")
    registry.copy_out("team/app:v2", f"oci:{tmp_path / 'copy'}:v2")
    puts = [line for line in registry.log[seen:].splitlines() if '"PUT ' in line]
    assert ["/manifests/v2" in line for line in puts] == [False, False, True]  # layer, config, tag
    unpacked = umoci_unpack(f"{tmp_path / 'copy'}:v2", tmp_path / "root")
    assert describe(unpacked) == describe(image.root)


def test_blobs_of_a_base_in_the_same_registry_are_linked(image, registry):
    push(image, f"{registry.address}/bases/one")
    seen = len(registry.log)
    push(image, f"{registry.address}/derived", f"{registry.address}/bases/one")
    assert registry.get("derived/manifests/latest").is_success
    assert '"PUT /v2/derived/blobs' not in registry.log[seen:]


def test_a_missing_base_blob_is_an_error_and_leaves_no_tag(image, registry):
    image.store.layers(image.manifest)[0].unlink()
    with pytest.raises(XzError, match=r"incomplete: its blob sha256:\w+ is missing"):
        push(image, f"{registry.address}/incomplete:v1")
    assert registry.get("incomplete/manifests/v1").status_code == 404


def test_a_cancelled_push_leaves_no_tag(image, registry):
    def cancel(done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        push(image, f"{registry.address}/cancelled:v1", advance=cancel)
    assert registry.get("cancelled/manifests/v1").status_code == 404


def test_a_wrong_password_is_named_but_not_shown(image, registry, logins):
    entry = {"username": USER, "password": "wrong-canary"}
    logins.write_text(json.dumps({"auths": {registry.address: entry}}))
    with pytest.raises(XzError, match=f"refused access.*docker login {registry.address}") as caught:
        push(image, f"{registry.address}/refused")
    assert "canary" not in str(caught.getrepr(chain=True, style="no")) + caught.value.message


def test_a_credential_helper_is_asked(image, registry, logins, monkeypatch):
    helper = logins.with_name("docker-credential-test")
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry.address}' ] && echo '{answer}'")
    helper.chmod(0o755)
    logins.write_text(json.dumps({"credHelpers": {registry.address: "test"}}))
    with pytest.raises(XzError, match="docker-credential-test did not run"):
        push(image, f"{registry.address}/helped")
    monkeypatch.setenv("PATH", f"{helper.parent}:{os.environ['PATH']}")
    push(image, f"{registry.address}/helped")
    assert registry.get("helped/manifests/latest").is_success


@pytest.mark.parametrize("key", ["https://index.docker.io/v1/", "docker.io", "docker.io/team"])
def test_logins_are_found_as_tools_and_editors_write_them(logins, key):
    text = json.dumps({"auths": {key: {"auth": BASIC}, "other.example": {}}}, indent=1)
    logins.write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    assert find_login(parse_reference("team/app")) == Login(USER, PASSWORD)
    assert find_login(parse_reference("other.example/team/app")) is None
    logins.write_text(text[:-9])
    with pytest.raises(XzError, match=r"config\.json is damaged"):
        find_login(parse_reference("team/app"))


class TokenProxy(BaseHTTPRequestHandler):
    """Demands bearer tokens, each good until a blob's body arrives for the first time."""

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def relay(self):
        server, given = self.server, self.headers["Authorization"]
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path.startswith("/token"):
            server.tokens += 1
            token = json.dumps({"token": f"t{server.tokens}"}).encode()
            return self.answer(200 if given == f"Basic {BASIC}" else 401, token)
        if len(body) > 50_000 and body not in server.bodies:
            server.bodies.add(body)
            if server.fault == "outage":
                return self.answer(503)
            given = "expired"
        if given != f"Bearer t{server.tokens}":
            realm = f'realm="http://127.0.0.1:{server.server_port}/token",service="a,b"'
            return self.answer(401, headers={"WWW-Authenticate": f"Bearer {realm}"})
        headers = {**self.headers, "Authorization": f"Basic {BASIC}"}
        reply = httpx.request(
            self.command, server.origin + self.path, headers=headers, content=body
        )
        kept = {name: reply.headers[name] for name in ("Location",) if name in reply.headers}
        return self.answer(reply.status_code, reply.content, kept)

    do_GET = do_HEAD = do_POST = do_PUT = relay

    def handle(self):
        # A real server also answers a TLS greeting at once, in plain text.
        if self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("fault", "tokens"), [("expiry", 3), ("outage", 1)])
def test_a_push_outlasts_expired_tokens_and_outages(image, registry, logins, fault, tokens):
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenProxy) as proxy:
        vars(proxy).update(origin=f"http://{registry.address}", fault=fault, tokens=0, bodies=set())
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        registry.login_folder(logins.parent, address)
        try:
            push(image, f"{address}/{fault}:v1")
        finally:
            proxy.shutdown()
    assert (len(proxy.bodies), proxy.tokens) == (2, tokens)
    assert registry.get(f"{fault}/manifests/v1").json() == image.store.read(image.manifest)
    with pytest.raises(Unavailable, match=f"{address} did not answer"):
        push(image, f"{address}/{fault}:v2")


def test_a_docker_format_image_is_pulled_as_oci(image, registry, tmp_path):
    layout = export(image.store, image.manifest, tmp_path / "layout")
    registry.copy_in(f"oci:{layout}", "docker-format:v1", "--format=v2s2")
    store = Store(tmp_path / "second")
    with repository(f"{registry.address}/docker-format:v1") as remote:
        manifest = remote.pull(store)
    assert store.read(manifest)["layers"] == image.store.read(image.manifest)["layers"]
    unpacked = umoci_unpack(export(store, manifest, tmp_path / "pulled"), tmp_path / "root")
    assert describe(unpacked) == describe(image.root)
    with repository(f"{registry.address}/docker-format:v9") as remote, pytest.raises(NotFound):
        remote.pull(store)


def test_this_computers_variant_is_chosen_and_checked(image, registry, tmp_path):
    entries = []
    for machine in ("s390x", architecture()):
        image.write("machine", machine)
        image.save()
        push(image, f"{registry.address}/many:{machine}")
        size = image.store.path(image.manifest).stat().st_size
        entry = {"mediaType": MANIFEST, "digest": image.manifest, "size": size}
        entries.append({**entry, "platform": {"os": "linux", "architecture": machine}})
    httpx.put(
        f"http://{registry.address}/v2/many/manifests/latest",
        json={"schemaVersion": 2, "mediaType": INDEX, "manifests": entries},
        headers={"Content-Type": INDEX},
        auth=(USER, PASSWORD),
    ).raise_for_status()
    with repository(f"{registry.address}/many") as remote:
        assert remote.pull(Store(tmp_path / "second")) == image.manifest
        digest = image.store.layers(image.manifest)[0].name
        blob = next(registry.folder.glob(f"data/**/blobs/sha256/*/{digest}/data"))
        blob.write_bytes(blob.read_bytes()[::-1])
        with pytest.raises(XzError, match="arrived damaged"):
            remote.pull(Store(tmp_path / "third"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("python", "docker.io/library/python:latest"),
        (" pytorch/pytorch:2.1.0-cuda12.1\r\n", "docker.io/pytorch/pytorch:2.1.0-cuda12.1"),
        ("docker://localhost:5000/a/b", "localhost:5000/a/b:latest"),
        ("[::1]:5000/a@sha256:" + "0" * 64, "[::1]:5000/a@sha256:" + "0" * 64),
    ],
)
def test_references(typed, meant):
    assert str(parse_reference(typed)) == meant


@pytest.mark.parametrize(
    "typed", ["", "--privileged", "Team/App", "https://r.example/a", "me:canary@r.example/a", "a b"]
)
def test_bad_references(typed):
    with pytest.raises(BadInput, match="is not an image reference") as caught:
        parse_reference(typed)
    assert "canary" not in caught.value.message
