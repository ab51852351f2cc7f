import pytest

from jupyter_xz.storage.probe import probe
from tests.support import s3
from tests.support.mirrors import Side


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with s3.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def server(request):
    """MinIO, unless the test is marked `on_both_servers`."""
    return request.getfixturevalue(getattr(request, "param", "minio"))


@pytest.fixture
def bucket(server):
    return server.bucket()


@pytest.fixture
def proxy(server):
    with s3.Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def side(bucket, tmp_path):
    """Makes a machine's copy of the bucket, and fills it."""
    made = []

    def make(name="one", *, prefix="", through=None, location=None, fill=True, **options):
        location = location or probe(bucket.location(prefix, through and through.endpoint))
        made.append(Side(location, tmp_path / name, name, **options))
        if fill:
            made[-1].sync()
        return made[-1]

    yield make
    for one in made:
        one.mirror.close()
