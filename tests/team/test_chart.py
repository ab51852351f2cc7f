"""What the Helm chart renders. tests/cluster/test_helm.py installs it."""

import pytest
import yaml

from jupyter_xz import __version__
from tests.support.cluster import ROOT
from tests.support.helm import CHART, helm

NEEDED = "image=i,bucket.url=s3://b,bucket.secret=keys,registry.address=r.example/ml"


def rendered(*values):
    options = [f"--set={value}" for value in (NEEDED, *values)]
    return [one for one in yaml.safe_load_all(helm("template", "xz", CHART, *options)) if one]


def of_kind(objects, kind):
    return [one for one in objects if one["kind"] == kind]


def test_it_grants_what_the_plain_manifests_grant():
    chart = rendered("group.dedicated=true")
    plain = [
        one
        for name in ("role", "cluster")
        for one in yaml.safe_load_all((ROOT / f"deploy/{name}.yaml").read_text())
    ]
    for kind in ("Role", "ClusterRole"):
        rules = [
            [rule for one in of_kind(all_, kind) for rule in one["rules"]]
            for all_ in (chart, plain)
        ]
        assert rules[0] == rules[1] != []
    classes = [
        [
            (c["metadata"]["name"], c["value"], c.get("preemptionPolicy"))
            for c in of_kind(all_, "PriorityClass")
        ]
        for all_ in (chart, plain)
    ]
    assert classes[0] == classes[1] != []
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_the_ingress_has_the_hub_and_the_pages():
    assert not of_kind(rendered(), "Ingress")
    values = "ingress.enabled=true", "url=https://xz.example.com", "pageDomain=pages.example.net"
    (ingress,) = of_kind(rendered(*values), "Ingress")
    hosts = [rule["host"] for rule in ingress["spec"]["rules"]]
    assert hosts == ["xz.example.com", "*.pages.example.net"]


@pytest.mark.parametrize(
    ("value", "said"),
    [("image=", "Set image"), ("ingress.enabled=true", "needs url"), ("bukcet.url=x", "bukcet")],
)
def test_a_missing_or_mistyped_value_is_named(value, said):
    with pytest.raises(AssertionError, match=f"(?s)failed:.*{said}"):
        rendered(value)
