"""`jupyter xz storage`, against real stores."""

import json
import stat
import subprocess

import pytest

from jupyter_xz.specs.errors import BadInput
from tests.support import s3
from tests.support.hub import new_hub
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, refusal


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    profile = f"[team]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
    (folder / "credentials").write_text(profile)
    with new_hub(folder, env={"AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials")}) as hub:
        assert hub.file  # started now, so that it inherits no command's keys
        yield hub


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


def add(hub, name, bucket, *options, endpoint=None, env=None, check=True):
    words = ["storage", "add", name, bucket.url, "--endpoint", endpoint or bucket.server.endpoint]
    return hub.xz(*words, *options, env=bucket.server.env | (env or {}), check=check)


def names(hub):
    return {storage["name"] for storage in hub.api.call("GET", "storages")}


def test_a_new_hub_has_an_embedded_default(hub):
    storage = hub.json("storage", "show", "embedded")
    assert storage["default"] and storage["url"] == str(hub.home / "embedded")
    assert "stays" in hub.xz("storage", "delete", "embedded", "--yes", check=False).stderr


def test_keys_are_private_and_never_returned(hub, server):
    bucket = server.bucket()
    bucket.write("d/a", b"1")
    said = [add(hub, "keyed", bucket, "--json")]
    said += [hub.xz("storage", *words) for words in (["list", "--json"], ["check", "keyed"])]
    text = "".join(one.stdout + one.stderr for one in said)
    text += json.dumps(hub.api.call("GET", "storages/keyed"))
    assert bucket.url in text and SECRET_KEY not in text and ACCESS_KEY not in text
    files = [path for path in hub.home.rglob("*") if path.is_file()]
    holders = [path for path in files if SECRET_KEY.encode() in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders] == [0o600]
    assert [entry["path"] for entry in hub.json("storage", "files", "keyed", "d")] == ["d/a"]

    hub.xz("storage", "delete", "keyed", "--yes")
    assert not holders[0].exists()
    assert bucket.read() == {"d/a": b"1"}  # and the check left nothing behind


def test_add_says_what_is_wrong_and_adds_nothing(hub, server):
    bucket, before = server.bucket(), names(hub)
    (closed,) = s3.free_ports(1)
    with s3.Proxy(server) as web_page:
        web_page.rule = lambda request: (200, b"<html><body>Sign in</body></html>")
        cases = [
            (s3.Bucket(server, "missing"), [], {}, "The bucket does not exist"),
            (bucket, [], {"env": {"AWS_SECRET_ACCESS_KEY": "wrong"}}, "Check the access key"),
            (bucket, [], {"env": {"AWS_ACCESS_KEY_ID": ""}}, "A bucket needs keys"),
            (bucket, [], {"endpoint": f"http://127.0.0.1:{closed}"}, "does not answer"),
            (bucket, [], {"endpoint": server.endpoint.replace("http", "https")}, "TLS"),
            (bucket, [], {"endpoint": web_page.endpoint}, "does not answer as an S3 store"),
            (bucket, [], {"endpoint": "127.0.0.1"}, "https://HOST"),
            (bucket, ["--profile", "nobody"], {}, "profile nobody is missing"),
            (bucket, ["--anonymous"], {}, "AccessDenied"),
            (bucket, ["--addressing", "virtual"], {}, "needs an endpoint with a host name"),
        ]
        for where, options, changes, cause in cases:
            result = add(hub, "bad", where, *options, check=False, **changes)
            assert result.returncode in (1, 2) and cause in result.stderr, result.stderr
            assert result.stderr.count("\n") == 1
    assert "not a directory" in hub.xz("storage", "add", "bad", "nowhere", check=False).stderr
    assert "exists" in add(hub, "embedded", bucket, check=False).stderr
    assert names(hub) == before


def test_a_bad_request_never_repeats_a_key(hub):
    keys = {"access_key_id": "a", "secret_access_key": SECRET_KEY}
    for change in (
        {"keys": keys | {"secret_access_key": f"{SECRET_KEY}\nmore"}},
        {"keys": SECRET_KEY},
        {"keys": keys, "endpoint": f"http://me:{SECRET_KEY}@127.0.0.1"},
    ):
        with pytest.raises(BadInput) as error:
            hub.api.call("POST", "storages", json={"name": "bad", "url": "s3://b", **change})
        assert SECRET_KEY not in error.value.message


def test_a_profile_serves_the_hub_and_a_task(hub, server, tmp_path):
    bucket = server.bucket()
    add(hub, "by-profile", bucket, "--profile", "team", env={"AWS_SECRET_ACCESS_KEY": "unused"})
    write = "echo 1 > /work/mount/storage/by-profile/a"
    hub.xz("train", "--submit", "--wait", "--storage", "by-profile", "--shell", write, cwd=tmp_path)
    assert bucket.read() == {"a": b"1\n"}


def test_new_keys_replace_the_old_only_if_they_work(hub, server):
    add(hub, "rotated", server.bucket(), "--profile", "team")
    wrong = server.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert hub.xz("storage", "keys", "rotated", env=wrong, check=False).returncode == 1
    assert hub.json("storage", "check", "rotated")["profile"] == "team"
    assert hub.json("storage", "keys", "rotated", env=server.env)["profile"] is None


def test_a_store_s_weaknesses_are_told(hub, server):
    def ignore_conditions(request):
        request.headers.pop("if-match", None)

    with s3.Proxy(server) as proxy:
        proxy.rule = ignore_conditions
        told = add(hub, "weak", server.bucket(), endpoint=proxy.endpoint).stderr
        assert "Weaker protection" in told
        proxy.rule = lambda request: request.method == "PUT" and refusal(403, "AccessDenied")
        assert "mounted read-only" in hub.xz("storage", "check", "weak").stderr
        assert "refuses writes" in hub.xz("storage", "default", "weak", check=False).stderr


def test_the_default_takes_new_versions_and_stays_while_it_holds_one(hub, tmp_path):
    (tmp_path / "shared disk").mkdir()
    hub.xz("storage", "add", "nfs", "shared disk", "--default", cwd=tmp_path)
    (version,) = hub.json("dataset", "add", "on-nfs")["versions"]
    assert version["url"].startswith(f"{tmp_path}/shared disk/")
    assert "dataset on-nfs" in hub.xz("storage", "delete", "nfs", "--yes", check=False).stderr
    hub.xz("dataset", "delete", "on-nfs", "--yes")
    hub.xz("storage", "delete", "nfs", "--yes")
    assert hub.api.call("GET", "storages/embedded")["default"]


def test_a_store_with_its_own_ca(hub, tmp_path):
    def certify(key, certificate, *options):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        command += ["-keyout", key, "-out", certificate, "-subj", f"/CN={key}", *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    certify("ca.key", "ca.crt", "-addext", "keyUsage=keyCertSign")
    certify(
        *("private.key", "public.crt", "-CA", "ca.crt", "-CAkey", "ca.key"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )
    as_on_windows = tmp_path / "ca.pem"
    as_on_windows.write_text((tmp_path / "ca.crt").read_text(), "utf-8-sig", newline="\r\n")
    (tmp_path / "code").mkdir()
    with s3.minio(tmp_path / "minio", tmp_path) as server:
        bucket = server.bucket()
        bucket.write("a", b"1")
        assert "give its CA" in add(hub, "tls", bucket, check=False).stderr
        not_one = add(hub, "tls", bucket, "--ca-bundle", tmp_path / "ca.key", check=False)
        assert "PEM certificate" in not_one.stderr
        add(hub, "tls", bucket, "--ca-bundle", as_on_windows)
        words = ["--storage", "tls", "--shell", "cd /work/mount/storage/tls && cp a b"]
        hub.xz("train", "--submit", "--wait", *words, cwd=tmp_path / "code")
        assert bucket.read() == {"a": b"1", "b": b"1"}
