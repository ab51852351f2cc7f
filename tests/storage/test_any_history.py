"""Any mix of local edits, remote edits, outages and kills ends equal, with nothing lost."""

import itertools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from jupyter_xz.storage.probe import probe
from tests.support.mirrors import Side
from tests.support.s3 import on_both_servers, refusal

paths = st.sampled_from(["a.txt", "b", "d/c", "d/manifest.json"])
sides = st.sampled_from([0, 1])


class History(RuleBasedStateMachine):
    """Content may vanish only once someone who had it before their eyes replaced or deleted it."""

    def __init__(self, bucket, proxy, location, folder):
        super().__init__()
        self.bucket, self.proxy = bucket, proxy
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.prefix = f"{folder.name}/"
        self.sides = [Side(location.below(folder.name), folder / n, n) for n in ("one", "two")]
        self.numbers = itertools.count()
        self.wanted = set()

    def fresh(self):
        self.wanted.add(content := b"content %d" % next(self.numbers))
        return content

    @rule(side=sides, path=paths)
    def write_here(self, side, path):
        self.wanted.discard(self.sides[side].read().get(path))
        self.sides[side].write({path: self.fresh()})

    @rule(side=sides, path=paths)
    def delete_here(self, side, path):
        self.wanted.discard(self.sides[side].read().get(path))
        (self.sides[side].files / path).unlink(missing_ok=True)

    @rule(side=sides, path=paths, to=paths)
    def rename_here(self, side, path, to):
        files, folder = self.sides[side].read(), self.sides[side].files
        if path in files and path != to:
            self.wanted.discard(files.get(to))
            (folder / to).parent.mkdir(exist_ok=True)
            (folder / path).replace(folder / to)

    @rule(path=paths, delete=st.booleans())
    def edit_there(self, path, delete):
        key = self.prefix + path
        self.wanted.discard(self.bucket.get(key))
        self.bucket.delete(key) if delete else self.bucket.write(key, self.fresh())

    @rule(side=sides, fetch=st.booleans(), thorough=st.booleans())
    def sync(self, side, fetch, thorough):
        self.sides[side].sync(fetch=fetch, thorough=thorough)

    @rule(side=sides, requests=st.integers(0, 3), fetch=st.booleans())
    def outage(self, side, requests, fetch):
        """The store carries out a few requests, and the answer to the last one is lost."""
        count = itertools.count(1)

        def fail(request):
            number = next(count)
            request.lose_reply = number == requests and request.method != "GET"
            return number > requests and refusal(403, "AccessDenied")  # which nobody retries

        self.proxy.rule = fail
        self.sides[side].sync(fetch=fetch)
        self.proxy.rule = None

    @rule(side=sides, requests=st.integers(1, 8), fetch=st.booleans())
    def kill(self, side, requests, fetch):
        """The worst that a kill can do: a pass stops halfway, and none of it was recorded."""
        one = self.sides[side]
        record = one.files.with_name("record.db")
        one.mirror.close()
        shutil.copy(record, record.with_name("before"))
        one.open()
        self.outage(side, requests, fetch)
        one.mirror.close()
        record.with_name("before").replace(record)
        one.open()

    @invariant()
    def nothing_is_lost(self):
        here = {content for side in self.sides for content in side.read().values()}
        assert self.wanted <= here or self.wanted <= here | set(
            self.bucket.read(self.prefix).values()
        )

    def teardown(self):
        try:
            for side in self.sides * 3:
                side.mirror.settle_deletions(confirm=True)
                side.settle()
            final = self.bucket.read(self.prefix)
            assert self.sides[0].read() == self.sides[1].read() == final
            assert self.wanted <= set(final.values())
        finally:
            for side in self.sides:
                side.mirror.close()


def run(bucket, proxy, tmp_path, examples):
    location = probe(bucket.location(endpoint=proxy.endpoint))
    run_state_machine_as_test(
        lambda: History(bucket, proxy, location, tmp_path),
        settings=settings(max_examples=examples, stateful_step_count=25),
    )


def test_any_history_converges(bucket, proxy, tmp_path):
    run(bucket, proxy, tmp_path, 15)


@pytest.mark.slow
@on_both_servers
def test_many_histories_converge(bucket, proxy, tmp_path):
    run(bucket, proxy, tmp_path, 150)
