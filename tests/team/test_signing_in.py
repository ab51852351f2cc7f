"""Tokens, cookies, `login`, and what a team's hub does not offer."""

import re
import stat

import httpx
import pytest

from tests.support.hub import Hub
from tests.support.team import PAGE, Member


def browser_of(member):
    browser = httpx.Client(base_url=member.url, trust_env=False, timeout=60)
    assert "Your token" in browser.get("login").text
    form = {"_xsrf": browser.cookies["_xsrf"], "password": f" {member.token} "}
    assert browser.post("login", data=form).status_code == 302
    return browser


def test_a_token_is_shown_once_and_stored_only_as_a_hash(admin):
    made = admin.json("user", "add", "cy", "--urgent", "--team=b", "--team=a")
    assert made | {"token": ""} == {
        "name": "cy", "admin": False, "urgent": True, "teams": ["a", "b"], "token": ""
    }  # fmt: skip
    cy = Member(admin.folder.parent / "cy", admin.url, "cy", made["token"])
    second = cy.json("user", "token", "--note=laptop")
    assert [(t["note"], t["token"]) for t in cy.json("user", "tokens")] == [
        ("first", None),
        ("laptop", None),
    ]
    stored = b"".join(p.read_bytes() for p in admin.hub.folder.rglob("*") if p.is_file())
    assert b"laptop" in stored
    assert made["token"].encode() not in stored and second["token"].encode() not in stored


def test_revoking_a_token_signs_out_the_browser_that_used_it(admin):
    di = admin.add("di")
    other = Member(di.folder, di.url, "di", di.json("user", "token")["token"])
    browser = browser_of(di)
    assert browser.get("xz/api/v1/info").json()["user"]["name"] == "di"
    other.xz("user", "revoke", "di", di.json("user", "tokens")[0]["id"])
    assert browser.get("xz/api/v1/info").status_code == di.ask("GET", "info").status_code == 403
    assert other.ask("GET", "info").status_code == 200
    admin.xz("user", "revoke", "di", "--all")
    assert "refused the token" in other.xz("machine", "list", check=False).stderr


def test_a_wrong_token_is_told_so(admin):
    browser = httpx.Client(base_url=admin.url, trust_env=False)
    assert browser.get("lab", headers=PAGE).headers["Location"] == "/login?next=%2Flab"
    browser.get("login")
    for token in ("", "xz_wrong", "é"):
        reply = browser.post("login", data={"_xsrf": browser.cookies["_xsrf"], "password": token})
        assert reply.status_code == 401 and "does not know that token" in reply.text


@pytest.mark.parametrize(
    ("suffix", "typed"), [("", "{}"), ("lab/tree?x=1", "\ufeff{}\r\n\r\n"), ("//", " {}\n")]
)
def test_login_points_the_command_line_at_the_hub(ann, tmp_path, suffix, typed):
    laptop = Hub(tmp_path)
    said = laptop.xz("login", ann.url + suffix, input=typed.format(ann.token)).stdout
    assert said == f"Logged in to {ann.url} as ann.\n"
    assert stat.S_IMODE((laptop.home / "login.json").stat().st_mode) == 0o600
    assert "ann" in laptop.xz("user", "list").stdout and not (laptop.home / "hub.db").exists()
    assert "Stop that hub" in laptop.xz("shutdown", check=False).stderr
    assert laptop.json("logout") == {"was_logged_in": True}
    assert not list(laptop.home.iterdir())


def test_a_failed_login_stores_nothing(ann, tmp_path):
    laptop = Hub(tmp_path)
    for url, token, said in (
        (ann.url, "wrong", "refused the token"),
        (ann.url, "", "No token"),
        ("hub.example", ann.token, "like https://"),
        ("http://ann:canary@127.0.0.1", ann.token, "like https://"),
    ):
        error = laptop.xz("login", url, input=token, check=False).stderr
        assert said in error and "canary" not in error
    assert not (laptop.home / "login.json").exists()


def test_no_one_gets_a_kernel_a_terminal_or_a_file_of_the_hub(admin, ann):
    for member in (admin, ann):
        for method, path in (
            *(("POST", f"api/{made}") for made in ("kernels", "sessions", "terminals", "shutdown")),
            *(("GET", path) for path in ("api/contents", "files/serve.log", "api/kernelspecs")),
            *(("GET", path) for path in ("lab/api/workspaces", "lab/api/extensions", "view/x")),
            ("POST", "xz/folder"),
            ("POST", "lab/api/build"),
            ("PUT", "api/config/notebook"),
            ("PUT", "lab/api/settings/@jupyterlab/apputils-extension:themes"),
        ):
            assert member.fetch(method, path, json={}).status_code in (403, 404), path


def test_no_page_holds_the_admins_token(admin, ann):
    for path in ("lab", "lab/tree/x", "lab/nothing", "doc", "nothing", "logout", "login"):
        assert admin.token not in browser_of(ann).get(path, follow_redirects=True).text, path
    assert re.search('"xzUser": "ann"', browser_of(ann).get("lab").text)


def test_no_header_makes_one_user_another(admin, ann):
    reply = ann.ask("GET", "info", headers={"X-Xz-User": admin.name})
    assert reply.json()["user"]["name"] == "ann"


def test_another_site_cannot_use_the_cookie(ann):
    browser = browser_of(ann)
    token = {"X-XSRFToken": browser.cookies["_xsrf"]}
    page = {"Origin": "http://xz-0123456789abcdef.localhost"}
    path = "xz/api/v1/users/ann/tokens"
    assert browser.post(path, json={}, headers=token).status_code == 201
    assert browser.post(path, json={}).status_code == 403
    assert browser.post(path, json={}, headers=token | page).status_code in (403, 404)
    embedded = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}
    assert browser.get(path, headers=embedded).status_code == 403


def test_a_probe_needs_no_token(admin):
    assert httpx.get(f"{admin.url}xz/health", trust_env=False).json() == {"ok": True}


def test_a_hub_for_one_person_says_how_to_get_users(hub):
    assert "serve --team" in hub.xz("user", "add", "ann", check=False).stderr
    assert len(hub.json("user", "list")) == 1
