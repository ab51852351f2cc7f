"""Every view, in the dark theme and in Chinese. The other tests are light and in English."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import watched
from tests.support.tour import furnish, walk

# How many pixels of a chart have the colour of a fault, and of a checkpoint.
MARKED = """canvas => {
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    const count = (high, low) => data.filter((_, i) =>
        i % 4 === 0 && data[i + high] > 120 && data[i + low] < 90 && data[i + 2] < 100).length;
    return [count(0, 1), count(1, 0)];
}"""
CUT_OFF = """node => [node, ...node.querySelectorAll('button, a')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"""


@pytest.mark.slow
def test_each_view_is_translated_accessible_and_fits(browser, hub):
    furnish(hub)
    with watched(browser, hub) as context:
        scripts, charted = [], False
        context.on("response", lambda got: "jupyter-xz/static" in got.url and scripts.append(got))
        for name, lab in walk(context, hub, "Dark", "zh_CN"):
            lab.picture(f"dark-zh-{name}")
            assert lab.sidebar.evaluate(CUT_OFF) == [], name
            charted |= name == "task-resources"
            assert any(".posToVal=" in got.text() for got in scripts) == charted
            if name == "task-curves":
                expect(lab.view.locator(".jp-xz-key span")).to_have_text(["1 次故障", "5 个检查点"])
                assert min(lab.view.locator("canvas").first.evaluate(MARKED)) > 50
        lab.page.wait_for_timeout(1500)  # JupyterLab saves its layout a moment later
        lab.page.goto(f"{hub.url}lab")
        expect(lab.page.locator(".lm-DockPanel-tabBar")).to_contain_text("mlp-fast")
        expect(lab.view.locator("h2")).to_have_text("资源组 local")
