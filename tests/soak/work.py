"""What a soak's users do. Each goes on through errors, and keeps note of what it was promised."""

import hashlib
import io
import json
import random
import tarfile
import time
from collections import Counter
from contextlib import suppress

import torch

from jupyter_xz.snapshots.archive import pack
from jupyter_xz.specs.errors import Conflict, NotFound, XzError
from jupyter_xz.specs.tasks import FINISHED
from tests.support.resume import SCRIPT

OPTIONS = {"epochs": 10, "every": 7}
LAST = "checkpoints/step-00000060"
STUCK_SECONDS = 600  # of waiting for any one thing
_SIZES = (0, 100, 100, 50_000, 50_000, 3 * 2**20, 20 * 2**20)  # the last goes up in parts
_WRITE = """
import os, random, sys
for path, size in zip(sys.argv[1::2], sys.argv[2::2]):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(random.Random(os.path.basename(path)).randbytes(int(size)))
"""


def content(name, size):
    return random.Random(name).randbytes(size)


def digest_of(checkpoint):
    """Of every tensor in the model's and the optimizer's files, which `checkpoint` opens."""
    digest, left = hashlib.sha256(), []
    for name in ("model.pt", "optimizer.pt"):
        left.append(torch.load(checkpoint(f"{LAST}/{name}"), weights_only=False))
    for value in left:
        if isinstance(value, dict):
            left += [value[key] for key in sorted(value, key=str)]
        elif isinstance(value, torch.Tensor):
            digest.update(value.numpy().tobytes())
    return digest.hexdigest()


class User:
    def __init__(self, world, queue, seed):
        self.world, self.queue = world, queue
        self.chance = random.Random(f"{seed} {type(self).__name__} {queue}")
        self.done, self.errors = Counter(), Counter()

    def run(self, ending):
        while not (ending.is_set() and self.done["rounds"]):
            self.once(self.done["rounds"])
            self.done["rounds"] += 1
        return self

    def until(self, attempt, what):
        """Try again after an error, as a person would."""
        deadline, last = time.monotonic() + STUCK_SECONDS, None
        while time.monotonic() < deadline:
            try:
                if result := attempt():
                    return result
            except (XzError, AssertionError, OSError) as error:  # the last two: no hub starts
                last = error
                self.errors[str(error)[-70:]] += 1
            time.sleep(0.5)
        raise TimeoutError(f"Stuck at {what}. Last error: {last}. {self.describe()}")

    def call(self, method, path, **request):
        return self.world.hub.api.call(method, path, timeout=STUCK_SECONDS, **request)

    def create(self, kind, body):
        """Its reply may be lost."""
        with suppress(NotFound):
            return self.call("GET", f"{kind}/{body['name']}")
        if kind == "tasks":
            code = pack({SCRIPT.name: SCRIPT})
            body = body | {"snapshot": self.call("POST", "snapshots", content=code)["id"]}
        return self.call("POST", kind, json=body)

    def delete(self, path):
        def gone():
            with suppress(NotFound):
                self.call("DELETE", path)
            return True

        self.until(gone, f"deleting {path}")

    def describe(self):
        return self.call("GET", self.path)


class Trainer(User):
    """Trains on two nodes, and compares each stored model with the unbroken twin."""

    twin = None

    def once(self, number):
        name = f"{self.queue}-{number}"
        self.path = f"tasks/{name}"
        argument = json.dumps(OPTIONS | {"pause": 0.15, "trace": "/dev/null"})
        body = {
            "name": name,
            "queue": self.queue,
            "nodes": "2",
            "max_restarts": 100,
            "grace": "10s",
        }
        body |= {"program": {"target": SCRIPT.name, "args": [argument]}, "output": name}
        body["env"] = {"OMP_NUM_THREADS": "1"}
        if self.queue != "local":
            body["storages"] = ["packages:ro"]
            body["env"]["PYTHONPATH"] = "/work/mount/storage/packages"
        self.until(lambda: self.create("tasks", body), f"submitting {name}")
        task = self.until(self._succeeded, f"the end of {name}")
        assert task["model"] == f"{name}:v1", task
        with tarfile.open(fileobj=io.BytesIO(self.until(self._model(name), "its model"))) as tar:
            assert digest_of(tar.extractfile) == self.twin, f"{name} differs from its twin"
        self.done.update(tasks=1, restarts=task["attempt"])
        self.delete(self.path), self.delete(f"assets/model/{name}")

    def _model(self, name):
        def get():
            with self.world.hub.api.stream("GET", f"assets/model/{name}/archive") as chunks:
                return b"".join(chunks)

        return get

    def _succeeded(self):
        try:
            task = self.call("GET", self.path)
        except NotFound:
            raise LookupError(f"The hub has lost {self.path}") from None
        if self.queue != "local":  # as an admin would, once the node is back
            for host in self.call("GET", "groups/cluster")["avoided"]:
                self.call("POST", f"groups/cluster/nodes/{host}/clear")
        if task["state"] in FINISHED and task["state"] != "succeeded":
            self.done[f"{task['state']}: {task['reason'][:200]}"] += 1
            self.call("POST", f"{self.path}/start")
        return task["state"] == "succeeded" and task


class Writer(User):
    """Writes to a machine's mount, syncs it, saves files from it, and now and then restarts it."""

    def __init__(self, *given):
        super().__init__(*given)
        self.name, self.path = f"dev-{self.queue}", f"machines/dev-{self.queue}"
        self.synced, self.saved = {}, {}  # sizes by key, and by model and file
        self.promised = set()  # the saves that were said to have succeeded

    def once(self, number):
        body = {"name": self.name, "queue": self.queue, "storages": ["files"]}
        self.until(lambda: self.create("machines", body), "creating it")
        sizes = {
            f"{number}-{n}": self.chance.choice(_SIZES[: -1 if n or number % 4 else None])
            for n in range(4)
        }
        folder = f"/work/mount/storage/files/{self.queue}/{number % 3}"
        pairs = [word for name, size in sizes.items() for word in (f"{folder}/{name}", str(size))]
        self.until(lambda: self._run("python3", "-c", _WRITE, *pairs), "writing")
        self.until(self._sync, "syncing")
        self.synced |= {f"{self.queue}/{number % 3}/{name}": size for name, size in sizes.items()}
        self.done["syncs"] += 1
        if self.chance.random() < 0.5:
            self._save(f"{self.name}-{number}", folder, sizes)
        for key in [key for key, size in self.synced.items() if size > 2**20][:-2]:
            assert self.world.bucket.get(f"files/{key}") == content(
                key.split("/")[-1], self.synced.pop(key)
            )
            self.until(
                lambda key=key: self._run("rm", "-f", f"/work/mount/storage/files/{key}"), "rm"
            )
        if self.chance.random() < 0.1:
            self.stop()
        time.sleep(self.chance.uniform(1, 4))

    def stop(self):
        def rests():
            return self.call("POST", f"{self.path}/stop")["state"] in ("stopped", "failed")

        self.until(rests, "stopping it")

    def _is_running(self):
        state = self.call("GET", self.path)["state"]
        if state in ("stopped", "failed"):
            self.call("POST", f"{self.path}/start")
            self.done["starts"] += 1
        return state == "running"

    def _run(self, *command):
        if not self._is_running():
            return False
        request = {"json": {"command": command}, "timeout": STUCK_SECONDS}
        with self.world.hub.api.stream("POST", f"{self.path}/exec", **request) as chunks:
            return any(
                json.loads(line).get("exit_code") == 0 for line in b"".join(chunks).splitlines()
            )

    def _sync(self):
        if not self._is_running():
            return False
        status = self.call("POST", f"{self.path}/sync", json={})
        if any("touch it if it is whole" in error for error in status["errors"]):
            # Only the writer knows that its writes worked before the disk filled.
            self.done["touches"] += self._run("touch", "-c", *status["pending_files"])
        return not (status["pending"] or status["errors"])

    def _save(self, name, folder, sizes):
        """Whether or not it is told of success, the version must be whole or missing."""
        self.saved[name] = sizes
        paths = [f"{folder}/{file}" for file in sizes]
        with suppress(XzError, AssertionError, OSError):
            save = self.call(
                "POST",
                "saves",
                json={"kind": "model", "name": name, "machine": self.name, "paths": paths},
            )
            while save["state"] == "running":
                time.sleep(0.2)
                save = self.call("GET", f"saves/{save['id']}")
            if save["state"] == "succeeded":
                self.promised.add(name)
                self.done["saves"] += 1

    def finish(self):
        """Upload what is left, and go."""

        def deleted():
            with suppress(Conflict):
                self.call("DELETE", self.path)
                return True
            self.until(self._sync, "the last sync")
            return False

        self.until(deleted, "deleting it")
