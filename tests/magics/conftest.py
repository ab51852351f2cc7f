import pytest

from tests.support.kernels import Kernel


@pytest.fixture(scope="module")
def kernel(hub):
    """With no `%load_ext`. The hub starts only if a test hands off."""
    folder = hub.folder / "notebooks"
    folder.mkdir()
    kernel = Kernel(folder, hub.env | {"OMP_NUM_THREADS": "1", "API_TOKEN": "canary-4711"})
    yield kernel
    kernel.close()
