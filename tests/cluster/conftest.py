import pytest

from tests.support import wait_for
from tests.support.cluster import new_cluster


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    roles = "jupyter-xz-nodes", "jupyter-xz-dedicate"
    with new_cluster(tmp_path_factory.mktemp("cluster"), cluster_roles=roles) as cluster:
        cluster.add_queue("cluster")
        yield cluster


@pytest.fixture
def cluster(shared):
    """A test ends by deleting its work, which must leave nothing in the cluster or the bucket."""
    yield shared
    api = shared.hub.api
    for kind in ("tasks", "machines"):
        for work in api.call("GET", kind):
            api.call("DELETE", f"{kind}/{work['name']}", params={"force": True})
    for host in api.call("GET", "groups/cluster")["avoided"]:
        api.call("POST", f"groups/cluster/nodes/{host}/clear")
    shared.kubectl("delete", "pvc", "--selector=made-by=test", "--wait=false")
    kinds = "pods,jobs,services,secrets,pvc,networkpolicies"
    wait_for(lambda: not shared.objects(kinds), 30, f"the end of {shared.objects(kinds)}")
    assert not shared.bucket.objects("xz/task/") and not shared.bucket.objects("xz/machine/")


@pytest.fixture
def hub(cluster):
    return cluster.hub
