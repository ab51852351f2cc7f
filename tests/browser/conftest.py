import pytest

from tests.support.browser import PATIENCE, Lab, chromium, lab_hub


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
    """The hub's own JupyterLab. The test fails if our code throws, or a page asks another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-US")
    context.set_default_timeout(PATIENCE)
    origin = hub.url.removesuffix("base/")
    problems = []

    def check_error(event):
        if "extensions/jupyter-xz/" in (event.error.stack or ""):
            problems.append(event.error.stack)

    def check_request(sent):
        if sent.url.startswith("http") and not sent.url.startswith(origin):
            problems.append(sent.url)

    context.on("weberror", check_error)
    context.on("request", check_request)
    page = context.new_page()
    page.goto(f"{hub.url}lab?token={hub.token}&reset")
    lab = Lab(page)
    yield lab
    for index, page in enumerate(context.pages):
        lab.page = page
        lab.picture(f"end-{request.node.name}-{index}")
    context.close()
    assert not problems
