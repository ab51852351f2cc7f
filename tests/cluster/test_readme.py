"""The README's way from the quickstart to a cluster."""

import pytest

from tests.support.cluster import BASE_IMAGE, REGISTRY, new_cluster
from tests.support.manual import follow_readme

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_readme_leads_to_a_cluster(tmp_path):
    with new_cluster(tmp_path) as cluster:
        swaps = {"--namespace ml": f"--namespace {cluster.namespace}"}
        swaps["registry.example.com/ml"] = f"{REGISTRY}/ml --base-image {BASE_IMAGE}"
        env = {"KUBECONFIG": str(cluster.kubeconfig)}
        states = follow_readme(cluster.hub, cluster.bucket, swaps, env, only=(1, 2, 3))
        assert states == ["succeeded"] * 3
