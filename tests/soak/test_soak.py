"""Machines, syncs, saves and tasks together, here and on the cluster, while things go wrong.

`make soak` sets the time and the seed. The seed fixes the order of the faults and of the work, but
not how the two interleave.
"""

import io
import os
import random
import tarfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from jupyter_xz.specs.nodes import NODE_VARIABLE
from tests.soak import faults
from tests.soak.work import OPTIONS, Trainer, Writer, content, digest_of
from tests.soak.world import new_world
from tests.support import wait_for
from tests.support.resume import Job

SECONDS = float(os.environ.get("SOAK_MINUTES", 1)) * 60
SEED = os.environ.get("SOAK_SEED", "1")
EVERY = 9  # seconds from one fault to the next, on average
pytestmark = [pytest.mark.cluster, pytest.mark.timeout(SECONDS + 1500)]


def inflict(world, users, running):
    chance, met, began, deck = random.Random(SEED), Counter(), time.monotonic(), []
    while time.monotonic() < began + SECONDS and not any(user.done() for user in running):
        time.sleep(max(began + EVERY * (met.total() + 1) - time.monotonic(), 1))
        deck = deck or chance.sample(faults.DECK, len(faults.DECK))
        fault = deck.pop()
        rounds = [user.done["rounds"] for user in users]
        print(
            time.strftime("%X", time.gmtime()), fault.__name__, "after rounds", rounds, flush=True
        )
        met[fault.__name__] += bool(fault(world, random.Random(chance.random())))
    return met


def check_promises(world, writer):
    for key, size in writer.synced.items():
        assert world.bucket.get(f"files/{key}") == content(key.split("/")[-1], size), key
    listed = {asset["name"] for asset in world.hub.api.call("GET", "assets/model")}
    assert writer.promised <= listed
    for name in listed & set(writer.saved):
        with world.hub.api.stream("GET", f"assets/model/{name}/archive") as chunks:
            data = io.BytesIO(b"".join(chunks))
        with tarfile.open(fileobj=data) as tar:
            found = {member.name: tar.extractfile(member).read() for member in tar}
        assert found == {file: content(file, size) for file, size in writer.saved[name].items()}
        world.hub.api.call("DELETE", f"assets/model/{name}")


def leftovers(world):
    home, bucket, left = world.hub.home, world.bucket, []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            left += [process.cmdline()] * (NODE_VARIABLE in process.environ())
    left += [
        part.mountpoint for part in psutil.disk_partitions(True) if f"{home}/" in part.mountpoint
    ]
    left += world.cluster.objects("pods,jobs,services,secrets,networkpolicies")
    left += [claim for claim in world.cluster.objects("pvc") if "packages" not in claim]
    left += bucket.server.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
    left += [key for key in bucket.objects("xz/") if not key.startswith("share/")]
    return left + [
        path
        for part in ("machines", "tasks", "tmp")
        for path in home.glob(f"{part}/*")
        if path.name != "snapshots"
    ]


def test_nothing_is_lost_stuck_or_left_behind(tmp_path):
    (twin := Job(tmp_path / "twin", 2, **OPTIONS)).run()
    Trainer.twin, ending = digest_of(twin.output.joinpath), threading.Event()
    with new_world(tmp_path) as world, ThreadPoolExecutor(4) as pool:
        reach = f"{world.bucket.url}/files", "--endpoint", world.proxy.endpoint
        world.hub.xz("storage", "add", "files", *reach, env=world.bucket.server.env)
        users = [
            kind(world, queue, SEED) for kind in (Trainer, Writer) for queue in ("local", "cluster")
        ]
        running = [pool.submit(user.run, ending) for user in users]
        try:
            met = inflict(world, users, running)
        finally:
            ending.set()
        problems = [problem for user in running if (problem := user.exception())]
        print(f"Seed {SEED}: {met.total()} faults: {dict(met)}")
        for user in users:
            print(type(user).__name__, user.queue, dict(user.done), user.errors.most_common(12))
        if problems:
            raise problems[0]
        assert met.total() >= SECONDS // 12
        for writer in users[2:]:
            writer.finish()
            check_promises(world, writer)
        with suppress(pytest.fail.Exception):
            wait_for(lambda: not leftovers(world), 60, every=1)
        assert leftovers(world) == []
        # A full disk is the one thing that may end a task, which its user then starts again.
        ends = [end for user in users[:2] for end in user.done if ":" in end]
        assert [
            end for end in ends if "No space left" not in end and "disk is full" not in end
        ] == []
