"""Datasets, models and code packages, in each kind of storage."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from jupyter_xz.specs.errors import BadInput, Conflict, NotFound
from jupyter_xz.storage.base import PART
from tests.support import s3, wait_for
from tests.support.mirrors import add_storage, contents, write
from tests.support.s3 import refusal

FILES = {"train/猫 #1+.csv": b"a,b\r\n1,2\r\n", "train/deep/x": b"x", "empty": b"", ".hidden": b"h"}


@pytest.fixture(scope="module")
def buckets(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with s3.minio(folder / "minio") as minio, s3.seaweedfs(folder / "weed") as seaweedfs:
        made = {"minio": minio.bucket(), "seaweedfs": seaweedfs.bucket()}
        for name, bucket in made.items():
            add_storage(hub, name, bucket)
        yield made


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "data", FILES)
    return tmp_path / "data"


def get(hub, kind, reference, folder, *options):
    hub.xz(kind, "get", reference, folder, *options)
    return contents(folder)


def failure(hub, *words):
    result = hub.xz(*words, check=False)
    assert result.returncode in (1, 2) and "Traceback" not in result.stderr, result
    return result.stderr


def assets(hub, kind):
    return [asset["name"] for asset in hub.api.call("GET", f"assets/{kind}")]


def stored(buckets, version):
    """A version's files, as any other tool reads them."""
    if bucket := buckets.get(version["storage"]):
        return bucket.read(version["url"].removeprefix(f"{bucket.url}/") + "/")
    return contents(Path(version["url"]))


@pytest.mark.parametrize("storage", ["embedded", "minio", "seaweedfs"])
def test_a_folder_is_added_browsed_got_cloned_and_deleted(hub, buckets, data, tmp_path, storage):
    write(data, {"run.sh": b"#!/bin/sh\n", "large": os.urandom(4 * PART + 1)})
    (data / "run.sh").chmod(0o755)
    (data / "link").symlink_to("train")
    (data / "nothing").mkdir()
    name, files = f"数据-{storage}", contents(data)
    (version,) = hub.json("dataset", "add", name, data, "--storage", storage)["versions"]
    assert (version["version"], version["source"], version["sealed"]) == ("v1", "Upload", False)
    assert version["size_bytes"] == sum(map(len, files.values()))
    assert stored(buckets, version) == files

    listed = hub.json("dataset", "files", name, "train")
    assert [entry["path"] for entry in listed] == ["train/deep", "train/猫 #1+.csv"]
    assert hub.json("dataset", "files", name, "nothing") == []
    assert "no folder" in failure(hub, "dataset", "files", name, "missing")
    out = tmp_path / "out"
    assert get(hub, "dataset", name, out) == files
    assert os.access(out / "run.sh", os.X_OK)
    assert (out / "link").is_symlink() and (out / "nothing").is_dir()

    (part,) = hub.json("dataset", "clone", name, f"{name}-train", "--path", "train")["versions"]
    (whole,) = hub.json("dataset", "clone", name, f"{name}-2", "--storage", storage)["versions"]
    hub.xz("dataset", "delete", name, "--yes")
    assert name not in assets(hub, "dataset") and stored(buckets, version) == {}
    assert stored(buckets, part) == contents(data / "train")
    assert stored(buckets, whole) == files


def test_versions_count_up_and_a_number_is_never_used_again(hub, data, tmp_path):
    hub.xz("code", "add", "c", data)
    hub.xz("code", "add", "c", data / "train/deep/x")
    assert get(hub, "code", "c", tmp_path / "newest") == {"x": b"x"}
    assert get(hub, "code", "c:v1", tmp_path / "part", "--path", "train/deep") == {"x": b"x"}
    hub.xz("code", "delete", "c:v2", "--yes")
    assert [one["version"] for one in hub.json("code", "add", "c")["versions"]] == ["v1", "v3"]
    assert "It has v1, v3" in failure(hub, "code", "get", "c:v2", tmp_path / "none")
    assert "--yes" in failure(hub, "code", "delete", "c")


def test_get_replaces_nothing_unless_told_to(hub, data, tmp_path):
    hub.xz("code", "add", "careful", data)
    mine = {"empty": b"my edit", "other": b"mine"}
    write(out := tmp_path / "out", mine)
    assert "--overwrite" in failure(hub, "code", "get", "careful", out)
    assert contents(out) == mine
    assert get(hub, "code", "careful", out, "--overwrite") == mine | FILES


def test_descriptions_search_favourites_and_presets(hub, data):
    def found(*options):
        return [asset["name"] for asset in hub.json("model", "list", *options)]

    described = ["--type", "vision", "--use", "detection", "--tag", "Cats", "--description", "50%"]
    hub.xz("model", "add", "a-net", *described)
    (version,) = hub.json("model", "add", "b-net", data, "--preset")["versions"]
    assert (version["source"], version["sealed"]) == ("Preset", True)
    assert found("--search", "cats DETECTION") == found("--search", "%") == ["a-net"]
    assert found("--source", "preset") == ["b-net"]
    hub.xz("model", "favorite", "b-net")
    assert (found(), found("--favorite")) == (["b-net", "a-net"], ["b-net"])
    edited = hub.json("model", "edit", "a-net", "--description", "")
    assert (edited["description"], edited["tags"], edited["type"]) == ("", ["Cats"], "vision")

    assert hub.json("dataset", "add", "typed", "--type", "Labeled")["type"] == "labelled"
    assert "basic or labelled" in failure(hub, "dataset", "edit", "typed", "--type", "other")


def test_a_sealed_version_takes_no_file_and_its_clone_does(hub, data):
    def put(name):
        route = f"assets/dataset/{name}/content"
        hub.api.call("PUT", route, params={"path": "more/new"}, content=b"new")

    hub.xz("dataset", "add", "sealed", data)
    hub.xz("dataset", "seal", "sealed")
    with pytest.raises(Conflict, match="is sealed"):
        put("sealed")
    hub.xz("dataset", "clone", "sealed", "unsealed")
    put("unsealed")
    with pytest.raises(Conflict, match="already has"):
        put("unsealed")
    assert hub.json("dataset", "show", "unsealed")["versions"][0]["files"] == len(FILES) + 1


def test_a_size_limit_refuses_a_larger_version(hub, data):
    assert "size limit" in failure(hub, "dataset", "add", "tight", data, "--size-limit", "5B")
    assert "tight" not in assets(hub, "dataset")
    hub.xz("dataset", "add", "tight", "--size-limit", "5B")
    assert "size limit" in failure(hub, "dataset", "add", "tight", data)


@pytest.mark.parametrize("storage", ["minio", "seaweedfs", "disk"])
def test_a_folder_registered_in_place_outlives_its_asset(hub, buckets, tmp_path, storage):
    files = {"raw/a": b"1", "raw/d/b": b"22", "raw2/beside": b"3"}
    if bucket := buckets.get(storage):
        for key, content in files.items():
            bucket.write(key, content)
    else:
        write(tmp_path / "disk", files)
        hub.xz("storage", "add", "disk", tmp_path / "disk")
    (version,) = hub.json("dataset", "add", "raw", f"{storage}:raw/")["versions"]
    assert (version["in_place"], version["files"], version["size_bytes"]) == (True, 2, 3)
    assert get(hub, "dataset", "raw", tmp_path / "out") == {"a": b"1", "d/b": b"22"}
    assert "/rew" in failure(hub, "dataset", "add", "raw", f"{storage}:rew")
    assert "Its data stays" in hub.xz("dataset", "delete", "raw", input="y\n").stderr
    assert stored(buckets, version) == {"a": b"1", "d/b": b"22"}


def test_a_mounted_asset_cannot_be_deleted(hub):
    hub.xz("dataset", "add", "in-use")
    hub.xz("machine", "create", "user", "--dataset", "in-use")
    hub.xz("dataset", "add", "in-use")
    assert hub.machine("user")["mounts"][0]["version"] == "v1"
    assert "machine user" in failure(hub, "dataset", "delete", "in-use", "--yes")
    hub.xz("dataset", "delete", "in-use:v2", "--yes")
    hub.xz("machine", "delete", "user", "--yes")
    hub.xz("dataset", "delete", "in-use", "--yes")


def test_bad_sources_and_references_are_named(hub):
    hub.xz("dataset", "add", "known")
    for words, cause in (
        (["dataset", "add", "d", "no/such/folder"], "does not exist"),
        (["dataset", "add", "d", "s3://bucket/data"], "storage add"),
        (["dataset", "add", "d", "unknown:data"], "No storage is named"),
        (["dataset", "add", "d", "embedded:../.."], "not a usable path"),
        (["machine", "create", "m", "--model", "known"], "No model is named"),
        (["machine", "create", "m", "--dataset", "known:latest"], "is not a reference"),
        (["machine", "create", "m", "--dataset", "known@/usr/lib"], "overlaps /usr"),
    ):
        assert cause in failure(hub, *words)


def test_an_archive_that_is_cut_short_or_leaves_its_folder_adds_nothing(hub):
    def archive(name):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
            member = tarfile.TarInfo(name)
            member.size = 2000
            tar.addfile(member, io.BytesIO(bytes(2000)))
        return buffer.getvalue()

    for body in (archive("../out"), archive("/absolute"), archive("fine")[:2560], b"no tar"):
        with pytest.raises(BadInput):
            hub.api.call("POST", "assets/code/broken/upload", content=body)
    with pytest.raises(NotFound):
        hub.api.call("GET", "assets/code/broken")


def test_a_failing_store_leaves_no_half_version_and_no_half_download(hub, buckets, data, tmp_path):
    def fail_one(request):
        return request.path.endswith("/deep/x") and refusal(403, "AccessDenied")

    bucket = buckets["minio"].server.bucket()
    with s3.Proxy(bucket.server) as proxy:
        add_storage(hub, "failing", bucket, proxy)
        proxy.rule = fail_one
        assert "train/deep/x" in failure(hub, "code", "add", "half", data, "--storage", "failing")
        assert "half" not in assets(hub, "code") and bucket.objects() == {}

        proxy.rule = None
        hub.xz("code", "add", "half", data, "--storage", "failing")
        proxy.rule = fail_one
        assert "AccessDenied" in failure(hub, "code", "get", "half", tmp_path / "out")
        assert contents(tmp_path / "out") == {}

        proxy.down = True
        hub.xz("code", "delete", "half", "--yes")
        proxy.rule, proxy.down = None, False
        assert bucket.objects()
        hub.kill()
        assert "half" not in assets(hub, "code")
        wait_for(lambda: not bucket.objects(), what="the next hub to finish the deletion")

        hub.xz("code", "add", "half", data, "--storage", "failing")
        proxy.down = True
        hub.xz("code", "delete", "half", "--yes")
        assert bucket.objects()
        proxy.down = False
        wait_for(lambda: not bucket.objects(), what="this hub to finish the deletion")
