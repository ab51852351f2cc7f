"""Names, rights and the audit trail, for what needs no cluster."""

import io
import json
import tarfile

import pytest

from jupyter_xz.specs.errors import BadInput, Conflict, Forbidden, NotFound
from tests.support import s3
from tests.support.work import machine, sh, write


def add(member, name, text="1", kind="dataset", *options):
    folder = write(member.folder / "upload", {"rows": text})
    return member.json(kind, "add", name, folder, *options)


def refs(member, kind="dataset"):
    return {asset["ref"]: asset["rights"] for asset in member.api.call("GET", f"assets/{kind}")}


def read(member, ref):
    return member.ask("GET", f"assets/dataset/{ref.replace('/', '%2F')}/content?path=rows")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


def test_names_are_per_owner(admin, ann, bob):
    add(ann, "same", "ann's"), add(bob, "same", "bob's")
    assert [read(ann, "same").text, read(bob, "same").text] == ["ann's", "bob's"]
    assert read(ann, "ann/same").text == read(admin, "ann/same").text == "ann's"
    assert read(bob, "ann/same").status_code == read(admin, "same").status_code == 404
    ann.xz("dataset", "delete", "same", "--yes")
    assert "bob/same" in admin.xz("dataset", "list").stdout


def test_the_highest_level_that_applies_counts(admin, ann, bob):
    eve = admin.add("eve", teams=["vision"])
    add(bob, "cats")
    levels = lambda: [refs(member).get("bob/cats") for member in (ann, eve)]  # noqa: E731
    assert levels() == [None, None]
    bob.xz("dataset", "share", "cats", "--team=vision", "--user", "eve=Write")
    assert levels() == ["read", "write"]
    admin.xz("user", "edit", "ann", "--no-teams")
    assert levels() == [None, "write"]
    shared = bob.json("dataset", "share", "cats", "--access=read", "--user=eve=none")
    assert shared == {"access": "read", "users": {}, "teams": {"vision": "read"}}
    assert levels() == ["read", "read"]
    admin.xz("user", "edit", "ann", "--team=vision")


def test_a_mistyped_grantee_changes_nothing(ann):
    add(ann, "typo")
    for option in ("--user=bobb", "--team=visoin", "--user=bob=rw"):
        error = ann.xz("dataset", "share", "typo", "--access=read", option, check=False)
        assert error.returncode == 2 and option.split("=")[-1] in error.stderr
    assert ann.json("dataset", "share", "typo")["access"] == "private"


def test_a_share_does_not_pass_to_the_next_thing_or_user_of_that_name(admin, ann, bob):
    fay = admin.add("fay")
    add(ann, "again"), add(ann, "kept")
    ann.xz("dataset", "share", "again", "--user=bob")
    ann.xz("dataset", "share", "kept", "--user=fay")
    ann.xz("dataset", "delete", "again", "--yes"), add(ann, "again")
    add(fay, "mine")
    assert "dataset fay/mine" in admin.xz("user", "delete", "fay", "-y", check=False).stderr
    admin.xz("dataset", "delete", "fay/mine", "-y"), admin.xz("user", "delete", "fay", "-y")
    assert "ann/again" not in refs(bob) and "ann/kept" not in refs(admin.add("fay"))
    assert fay.ask("GET", "info").status_code == 403


def test_each_field_of_an_asset_has_its_level(ann, bob):
    add(ann, "fields", "1", "dataset", "--access=read")

    def allowed():
        changes = {"favorite": True, "description": "d", "access": "write", "size_limit": "1GB"}
        path = "assets/dataset/ann%2Ffields"
        return [k for k, v in changes.items() if bob.ask("PATCH", path, json={k: v}).is_success]

    assert allowed() == ["favorite"] and not ann.json("dataset", "show", "fields")["favorite"]
    ann.xz("dataset", "share", "fields", "--user=bob=write")
    assert allowed() == ["favorite", "description"]


def test_a_preset_is_everyones_by_its_bare_name(admin, ann):
    add(admin, "digits", "preset", "dataset", "--preset")
    assert read(ann, "digits").text == "preset"
    assert ann.json("image", "show", "python-3.12")["ref"] == f"{admin.name}/python-3.12"
    assert add(ann, "digits", "mine")["versions"][-1]["version"] == "v1"
    assert [read(ann, "digits").text, read(admin, "digits").text] == ["mine", "preset"]
    with pytest.raises(Forbidden, match="add a preset"):
        ann.api.call("POST", "assets/model", json={"name": "m", "preset": True})


def test_a_private_image_never_turns_into_one_from_a_registry(admin, ann):
    ann.xz("image", "add", "tool", "registry.invalid/tool:1")
    for image in ("ann/absent:v1", "ann/tool:latest"):
        with pytest.raises((NotFound, BadInput)):
            admin.api.call("POST", "machines", json={"name": "m", "image": image})


def test_the_hubs_computer_and_logins_are_for_admins(admin, ann, tmp_path):
    ann.xz("image", "add", "outside", "registry.invalid/tool:1")
    task = {"program": {"kind": "shell", "target": "true"}}
    for method, path, body in (
        ("POST", "storages", {"name": "d", "url": str(tmp_path)}),
        ("POST", "storages", {"name": "c", "url": "pvc://data"}),
        ("POST", "storages", {"name": "p", "url": "s3://b", "profile": "default"}),
        ("POST", "machines", {"name": "m"}),
        ("POST", "machines", {"name": "m", "queue": "local"}),
        ("POST", "tasks", task | {"queue": "local"}),
        ("POST", "tasks", task | {"folder": "."}),
        ("POST", "saves/preview", {"kind": "code", "paths": [str(tmp_path)]}),
        ("POST", "saves", {"kind": "model", "name": "m", "paths": [str(tmp_path)]}),
        ("GET", "images/outside/export", None),
    ):
        with pytest.raises(Forbidden):
            ann.api.call(method, path, json=body)
    with pytest.raises((BadInput, NotFound)):  # which holds everyone's assets
        ann.api.call("POST", "assets/dataset", json={"name": "all", "prefix": "xz"})
    with pytest.raises(BadInput, match="every user's assets"):
        admin.api.call("PUT", "storages/embedded/sharing", json={"access": "read"})
    assert ann.json("queue", "list") == ann.json("storage", "list") == []


def test_an_uploaded_link_reads_nothing_of_the_hub(admin, ann):
    with tarfile.open(fileobj=(body := io.BytesIO()), mode="w") as tar:
        for name, target in (("rows", admin.hub.home / "hub.json"), ("home", admin.hub.home)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(link)
    ann.api.call("POST", "assets/dataset/links/upload", content=body.getvalue())
    ann.xz("dataset", "clone", "links", "cloned")
    for name in ("links", "cloned"):
        for query in (
            "content?path=rows",
            "content?path=home/hub.json",
            "archive",
            "archive?path=home",
        ):
            assert admin.token not in ann.ask("GET", f"assets/dataset/{name}/{query}").text
        assert ann.ask("GET", f"assets/dataset/{name}/files?path=home").status_code == 404
        ann.ask("PUT", f"assets/dataset/{name}/content?path=home/planted", content=b"1")
    assert not (admin.hub.home / "planted").exists()


def test_storages_and_their_keys_are_each_users_own(ann, bob, server):
    (bucket := server.bucket()).write("set/rows", b"in place")
    options = "--endpoint", server.endpoint, "--default"
    ann.xz("storage", "add", "lake", bucket.url, *options, env=server.env)
    assert add(ann, "there")["versions"][0]["storage"] == "lake"
    assert not add(bob, "elsewhere")["versions"][0]["url"].startswith("s3:")
    ann.xz("storage", "share", "lake", "--user=bob")
    assert "set/" in bob.xz("storage", "files", "ann/lake").stdout
    assert s3.SECRET_KEY not in bob.ask("GET", "storages").text
    assert "only read" in bob.xz("dataset", "add", "set", "--storage=ann/lake", check=False).stderr
    ann.xz("storage", "share", "lake", "--user=bob=write")
    assert "Only the owner" in bob.xz("dataset", "add", "set", "ann/lake:set", check=False).stderr
    assert (
        add(bob, "set", "1", "dataset", "--storage=ann/lake")["versions"][0]["storage"]
        == "ann/lake"
    )
    with pytest.raises(Conflict, match="dataset bob/set"):
        ann.api.call("DELETE", "storages/lake")


def test_a_machine_on_the_hubs_computer_stays_with_admins_and_is_none_itself(admin, ann):
    add(ann, "private")
    with machine(admin, "local", "--access=write"):
        for words in (
            ("exec", f"{admin.name}/local", "--", "true"),
            ("start", f"{admin.name}/local"),
        ):
            assert "admin" in ann.xz("machine", *words, check=False).stderr
        path = admin.machine("local")["ide_path"]
        assert ann.at_page("GET", f"{path}api").status_code == 403
        assert admin.at_page("GET", f"{path}api").status_code == 200
        asks = "user add x", "user token", "dataset show ann/private"
        said = sh(admin, "local", "".join(f"jupyter xz {words} 2>&1;" for words in asks) + "true")
        assert said.count("A machine may not") == 2 and "No dataset is named" in said
        for words, refusal in (
            ("dataset add all embedded:xz/dataset", "No storage is named"),
            ("image add python-3.12 registry.invalid/other:1", "Only an admin"),
            ("image delete python-3.12 --yes", "Only an admin"),
            ("storage add own /work/share --default", "Only an admin"),
        ):
            assert refusal in sh(admin, "local", f"jupyter xz {words} 2>&1; true")
        sh(admin, "local", "echo 1 > weights; jupyter xz save model weights weights")


def test_a_spec_is_shown_and_edited_in_the_askers_names(admin):
    hal = admin.add("hal", admin=True)
    add(hal, "rows"), add(admin, "rows"), add(admin, "other")
    hal.xz("machine", "create", "named", "--dataset=rows", "--image=python-3.12")
    spec = admin.json("machine", "edit", "hal/named", "--cache-keep=1d")["spec"]
    assert (spec["datasets"], spec["image"]) == (["hal/rows:v1"], "python-3.12:v1")
    admin.xz("machine", "edit", "hal/named", "--dataset=other")
    assert hal.machine("named")["spec"]["datasets"] == [f"{admin.name}/other:v1"]
    assert "machine hal/named" in admin.xz("dataset", "delete", "other", "-y", check=False).stderr
    both = "--dataset=rows", "--dataset=hal/rows"
    assert "would both be at" in admin.xz("machine", "create", "m", *both, check=False).stderr


def test_the_last_admin_cannot_be_lost(admin):
    assert (
        "stays an admin" in admin.xz("user", "edit", admin.name, "--no-admin", check=False).stderr
    )
    assert "stays" in admin.xz("user", "delete", admin.name, "-y", check=False).stderr
    admin.add("gus")
    assert "'gus' exists" in admin.xz("user", "add", "GUS", check=False).stderr


def test_the_audit_trail_says_who_did_what_and_holds_no_secret(admin, bob):
    boss = admin.add("boss", admin=True)
    boss.xz("machine", "create", "noted", "--secret=KEY", env={"KEY": "canary"})
    boss.xz("machine", "create", "noted-dry", "--dry-run")
    boss.xz("machine", "start", "noted")
    sh(boss, "noted", "jupyter xz machine share noted --user bob")
    assert bob.ask("POST", "machines/boss%2Fnoted/stop").status_code == 403
    admin.xz("machine", "stop", "boss/noted"), admin.xz("machine", "delete", "boss/noted", "-y")
    entries = admin.json("audit", "--target=BOSS/noted")[::-1]
    assert [(e["user"], e["through"], e["action"]) for e in entries] == [
        ("boss", None, "create_machine"),
        ("boss", None, "start_machine"),
        ("boss", None, "exec_in_machine"),
        ("boss", "machine noted", "share_machine"),
        (admin.name, None, "stop_machine"),
        (admin.name, None, "delete_machine"),
    ]
    assert json.loads(entries[3]["detail"]) == {"access": "private", "users": {"bob": "read"}}
    earlier = admin.json("audit", "--user=boss", f"--before={entries[2]['id']}", "--limit=1")
    assert earlier == [entries[1]]
    assert bob.json("audit", "--target=noted") == []
    assert {entry["user"] for entry in bob.json("audit")} <= {"bob", admin.name}
    admin.xz("user", "edit", "boss", "--no-admin")
    assert boss.json("audit", "--target=noted")[::-1] == entries
    everything = admin.xz("audit", "--limit=10000").stdout
    assert not any(word in everything for word in ("canary", boss.token, s3.SECRET_KEY))
