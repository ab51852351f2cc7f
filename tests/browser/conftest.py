import pytest

from tests.support.browser import Lab, chromium, lab_hub, picture, watched


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def hub(browser, tmp_path_factory):
    with lab_hub(tmp_path_factory.mktemp("lab")) as hub:
        yield hub


@pytest.fixture
def lab(browser, hub, request):
    """The hub's own JupyterLab."""
    with watched(browser, hub) as context:
        page = context.new_page()
        page.goto(f"{hub.url}lab?token={hub.token}&reset")
        yield Lab(page)
        for index, page in enumerate(context.pages):
            picture(page, f"end-{request.node.name}-{index}")
