"""From no group to a task on the cluster, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PATIENCE, Lab, chromium, in_lab
from tests.support.cluster import BASE_IMAGE, REGISTRY, hosts
from tests.support.work import lines

pytestmark = pytest.mark.cluster


def test_the_sidebar_adds_a_group_and_trains_there(cluster, hub):
    hub.xz("shutdown")
    with in_lab(hub), chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-US")
        page.set_default_timeout(PATIENCE)
        page.goto(f"{hub.url}lab?token={hub.token}&reset")
        lab = Lab(page)
        lab.show("Compute")
        lab.press(lab.sidebar, "Add a group")
        lab.unfold("Kubeconfig")
        place = {"Kubeconfig": str(cluster.kubeconfig), "Base image": BASE_IMAGE}
        lab.fill({"Name": "clicked", "Registry": REGISTRY, **place})
        lab.picture("add-group")
        lab.accept("Add")
        lab.press(lab.card("clicked"), "clicked")
        expect(lab.view.get_by_role("table", name="Nodes")).to_contain_text(hosts()[0])
        lab.picture("group")
        lab.press(lab.sidebar, "Add a queue")
        lab.fill({"Name": "there", "Group": "clicked"})
        lab.accept("Add")

        lab.show("Tasks")
        lab.press(lab.sidebar, "Start training")
        lab.unfold("Framework")
        lab.unfold("Priority, ports")
        lab.fill({"Run as": "shell", "Shell command": "df -m --output=size /dev/shm | tail -1"})
        lab.fill({"Name": "sent", "Queue": "there"})
        lab.fill({"Only on these nodes": hosts()[1], "Shared memory": "80MiB"})
        expect(lab.dialog).to_contain_text("Nodes that take work: 3 of 3")
        lab.picture("start-on-a-cluster")
        lab.accept("Start")
        lab.expect_state("sent", "Succeeded")
        lab.show("Compute")
        lab.picture("groups")
    assert (cluster.hosts_of("sent"), lines(hub, "sent")[0].strip()) == ([hosts()[1]], "80")
