"""What is asked of a cluster, and what is refused before one is asked."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_xz.cli.spec_file import read_yaml
from jupyter_xz.hub.cluster.faults import Faults
from jupyter_xz.hub.db import Database
from jupyter_xz.runtimes.kubernetes.api import resolve
from jupyter_xz.runtimes.kubernetes.manifests import merge, object_name
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.groups import GroupSpec, parse_toleration


@given(st.text(max_size=128), st.integers(0, 999_999))
def test_any_name_gives_a_service_name_with_room_for_an_index(name, start):
    made = object_name("0123456789abcdef", name, start) + "-port-255"
    assert re.fullmatch("[a-z][a-z0-9-]{0,61}[a-z0-9]", made)


def test_a_template_merges_by_name_adds_and_removes():
    base = {"containers": [{"name": "main", "image": "a", "env": [{"name": "A"}]}], "gone": 1}
    over = {
        "containers": [{"name": "main", "env": [{"name": "B"}]}, {"name": "side"}],
        "gone": None,
    }
    main = {"name": "main", "image": "a", "env": [{"name": "A"}, {"name": "B"}]}
    assert merge(base, over) == {"containers": [main, {"name": "side"}]}


def test_a_template_keeps_its_types_and_a_vast_one_is_refused(tmp_path):
    (file := tmp_path / "t.yaml").write_text(
        "spec: {a: 1, b: '1', c: true, d: null, e: 2026-01-01}"
    )
    assert read_yaml(file) == {"spec": {"a": 1, "b": "1", "c": True, "d": None, "e": "2026-01-01"}}
    file.write_text("spec: &loop {again: *loop}")
    with pytest.raises(BadInput, match="32 levels"):
        read_yaml(file)


def test_tolerations_are_read_as_kubectl_writes_taints():
    assert parse_toleration(" a.io/b=c:noschedule") == {
        "key": "a.io/b",
        "value": "c",
        "effect": "NoSchedule",
    }
    assert parse_toleration("spot") == {"key": "spot", "operator": "Exists"}


@pytest.mark.parametrize(
    "fields",
    [
        {"namespace": "../kube-system"},
        {"selector": {"a": "b,c=d"}},
        {"dedicated": True},
        {"tolerations": ["a:Never"]},
        {"registry": "https://user:password@registry.example.com"},
        {"pod_template": {"containers": []}},
    ],
)
def test_a_bad_group_is_refused(fields):
    with pytest.raises(BadInput) as caught:
        GroupSpec(name="g", **fields)
    assert "password@" not in caught.value.message


def test_a_kubeconfig_is_pinned_and_never_quoted(tmp_path):
    text = "current-context: a\r\ncontexts:\r\n- {name: a, context: {namespace: ml}}\r\n"
    (file := tmp_path / "config").write_text("\ufeff" + text)
    assert resolve(str(file), None) == (str(file), "a", "ml")
    with pytest.raises(BadInput, match=r"no context 'b'\. Name one of: a"):
        resolve(str(file), "b")
    file.write_text("users: [{token: canary")
    with pytest.raises(BadInput, match="cannot be read") as caught:
        resolve(str(file), None)
    assert "canary" not in caught.value.message


def test_a_node_is_avoided_for_a_while_and_after_a_second_loss_for_good(tmp_path):
    db = Database(tmp_path / "hub.db")
    db.execute("INSERT INTO groups VALUES ('g', '{}')")
    faults = Faults(db)

    def lose(*nodes):
        for node in nodes:
            faults.blame("g", "host", node, "It fell silent", hardware=False)
        assert "host" in faults.avoided("g")
        db.execute("UPDATE faults SET at = at - 3600")

    lose("one", "its neighbour")
    assert faults.avoided("g") == {}
    lose("two")
    assert faults.avoided("g") == {"host": "It fell silent, for the second time in a day"}
    faults.clear("g", "host")
    assert faults.avoided("g") == {}
