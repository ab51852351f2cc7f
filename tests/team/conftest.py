import pytest

from tests.support.team import new_team


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with new_team(tmp_path_factory.mktemp("team")) as admin:
        yield admin


@pytest.fixture(scope="module")
def ann(admin):
    return admin.add("ann", teams=["vision"])


@pytest.fixture(scope="module")
def bob(admin):
    return admin.add("bob")
