"""Requests that no careful client would send."""

import gzip
import json
import re
import socket
import subprocess
import tarfile
from urllib.parse import urlsplit

import pytest

from jupyter_xz.server.openapi import document
from tests.support.hub import SCRIPTS
from tests.support.team import new_team

# These would end the run, have the hub dial or read whatever a made-up value names, or start
# made-up programs. A member may call none that matters here, so as a member they are all tried.
NOT_AS_ADMIN = (
    *("shutdown", "restore_backup", "add_group", "edit_group", "push_image", "export_image"),
    *("start_save", "preview_save", "create_task", "resubmit_task", "start_machine"),
    "add_storage",
)


def reply_to(member, head, chunks=()):
    """Send a request that never ends. Only a refusal that does not wait for it gets through."""
    url = urlsplit(member.url)
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        headers = f"Host: {url.netloc}\r\nAuthorization: token {member.token}"
        connection.sendall(f"{head}\r\n{headers}\r\n\r\n".encode())
        try:
            for chunk in chunks:
                connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        except OSError:
            pass
        return connection.recv(4096).decode()


@pytest.mark.parametrize(
    ("route", "length", "status"),
    [
        ("POST /xz/api/v1/tasks", 5 * 2**20, 413),
        ("POST /xz/api/v1/snapshots", 2**42, 413),
        ("POST /xz/api/v1/snapshots", 2**50, 413),
        ("PUT /xz/api/v1/backup", 2**20, 403),
        ("PUT /xz/api/v1/assets/model/bob%2Fm/content?path=a", 2**20, 404),
        ("POST /login", 50 * 2**20, 400),
    ],
)
def test_a_request_is_refused_before_its_body(ann, route, length, status):
    reply = reply_to(ann, f"{route} HTTP/1.1\r\nContent-Length: {length}")
    assert reply.startswith(f"HTTP/1.1 {status}"), reply


def test_endless_json_is_cut_off(ann):
    head = "POST /xz/api/v1/tasks HTTP/1.1\r\nTransfer-Encoding: chunked"
    assert reply_to(ann, head, [b" " * 2**20] * 5).startswith("HTTP/1.1 413")


def test_a_client_that_sends_too_much_is_told_the_limit(ann):
    reply = ann.ask("POST", "tasks", content=b" " * 5 * 2**20)
    assert (reply.status_code, reply.json()["code"]) == (413, "too_large")


def test_deep_nesting_is_bad_input(ann):
    body = '{"name": "m", "pod_template": {"spec": ' + '{"a":' * 10**5 + "1" + "}" * (10**5 + 2)
    assert ann.ask("POST", "machines", content=body).status_code == 400


def test_ordinary_mistakes_are_no_server_errors(ann):
    ann.api.call("POST", "assets/code/c/upload", params={"filename": "f"}, content=b"1")
    closed = {"name": "s", "url": "s3://b", "endpoint": "http://127.0.0.1:1", "anonymous": True}
    replies = (
        ann.ask("POST", "storages", json=closed),
        ann.ask("PUT", "assets/code/c/content?path=f/g", content=b"1"),
        ann.ask("POST", "assets/code/c/upload", params={"spec": r'{"description":"\ud800"}'}),
    )
    assert [reply.status_code for reply in replies] == [409, 409, 400]


def test_an_archive_that_would_fill_the_disk_is_refused(ann):
    (huge := tarfile.TarInfo("zeros")).size = 2**60
    reply = ann.ask("POST", "snapshots", content=gzip.compress(huge.tobuf() + bytes(2**20)))
    assert reply.status_code == 413


def seed(admin, member):
    """Things for the fuzzer to name, so that it gets past "not found"."""
    (code := admin.folder / "code").mkdir()
    (code / "rows").write_text("1")
    admin.xz("train", "--name=x", "--submit", "--wait", "--shell", "echo 1", cwd=code)
    admin.xz("machine", "create", "x")
    admin.xz("storage", "add", "x", code)
    for kind in ("tasks", "machines", "storages"):
        admin.api.call("PUT", f"{kind}/x/sharing", json={"access": "write"})
    for owner in (admin, member):
        for kind in ("dataset", "model", "code"):
            owner.xz(kind, "add", "x", code)
    admin.xz("flavor", "add", "x", "--cpu=1"), admin.xz("queue", "add", "x")


@pytest.mark.timeout(1500)
@pytest.mark.slow
@pytest.mark.parametrize("role", ["member", "admin"])
def test_schemathesis_gets_no_server_error(tmp_path, role):
    with new_team(tmp_path) as admin:
        member = admin.add("x")
        seed(admin, member)
        api = document()
        names = ["x", f"{admin.name}/x", admin.name]
        for operation in (one for path in api["paths"].values() for one in path.values()):
            for parameter in operation["parameters"]:
                if parameter["name"] == "name" and operation["operationId"][:6] != "delete":
                    parameter["schema"] = {"anyOf": [{"enum": names}, {"type": "string"}]}
        # Whatever it makes up, the hub reaches only a closed port of this computer.
        storage = api["components"]["schemas"]["StorageSpec"]
        storage["properties"]["url"] = {"type": "string", "pattern": "^[a-r][a-z:/]*$"}
        (tmp_path / "api.json").write_text(json.dumps(api))
        caller = admin if role == "admin" else member
        left_out = NOT_AS_ADMIN if role == "admin" else ()
        done = subprocess.run(
            [
                *(SCRIPTS / "schemathesis", "run", "api.json", f"--url={admin.url}xz/api/v1"),
                *("--checks=not_a_server_error", "--seed=1", "--max-examples=60"),
                "--phases=coverage,fuzzing",
                *("--generation-database=none", "--suppress-health-check=all", "--no-color"),
                *(f"--exclude-operation-id={name}" for name in (*left_out, "revoke_token")),
                f"--header=Authorization: token {caller.token}",
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
        assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) > 70, done.stdout
