"""The position in the data, for each kind of loader."""

import itertools
import random
import tempfile
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data import DataLoader

import jupyter_xz as xz
from jupyter_xz.worker.resume import data as positions

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def noise():
    return random.random() + np.random.rand() + torch.rand(()).item()


class Augmented(data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.tensor([index, noise()])


class Stream(data.IterableDataset):
    def __iter__(self):
        return (torch.tensor([index, noise()]) for index in range(5))


class OwnShuffle:
    """A batch sampler with a generator of its own, which it uses as it goes."""

    def __init__(self):
        self.generator = random.Random(3)

    def __iter__(self):
        for _ in range(4):
            yield [self.generator.randrange(10), random.randrange(10)]


def sharded(**options):
    sampler = data.DistributedSampler(Augmented(), 1, 0)
    return DataLoader(Augmented(), 3, sampler=sampler, **options)


LOADERS = {
    "shuffled": lambda: DataLoader(Augmented(), 3, shuffle=True),
    "workers": lambda: DataLoader(Augmented(), 3, shuffle=True, num_workers=2),
    "persistent": lambda: sharded(num_workers=2, persistent_workers=True, drop_last=True),
    "generator": lambda: DataLoader(
        Augmented(), 3, True, generator=torch.manual_seed(1).clone_state()
    ),
    "unbatched": lambda: DataLoader(Augmented(), None, shuffle=True, num_workers=1),
    "weighted": lambda: DataLoader(
        Augmented(), 3, sampler=data.WeightedRandomSampler([1] * 10, 12)
    ),
    "own sampler": lambda: DataLoader(Augmented(), batch_sampler=OwnShuffle(), num_workers=1),
    "stream": lambda: DataLoader(Stream(), 3, num_workers=2, persistent_workers=True),
    "list": lambda: list(torch.arange(4)),
}


def train(directory, make_loader, fail_at=None, epochs=3):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    seen, loader = [], make_loader()
    with suppress(InterruptedError), xz.Resume(directory=directory) as run:
        for batch in run.batches(loader, epochs):
            if run.step == fail_at:
                raise InterruptedError
            seen.append((run.step, run.epoch, batch.tolist(), noise()))
    return seen


@pytest.mark.parametrize("kind", LOADERS)
def test_a_resumed_loader_gives_what_an_unbroken_one_does(tmp_path, kind):
    unbroken = train(tmp_path / "unbroken", LOADERS[kind])
    epoch = len(unbroken) // 3
    failures = (1, epoch, epoch + 2, 2 * epoch + 1, None, None)
    parts = [train(tmp_path / "broken", LOADERS[kind], step) for step in failures]
    assert all(parts[:5]) and list(itertools.chain(*parts)) == unbroken
    assert unbroken[0][2:] != unbroken[epoch][2:]


def test_the_order_is_that_of_a_loop_without_resume(tmp_path):
    def make():
        return DataLoader(range(10), 3, shuffle=True, num_workers=1)

    ours = [batch for _, _, batch, _ in train(tmp_path, make)]
    torch.manual_seed(0)
    assert ours == [(batch.tolist(), noise())[0] for _ in range(3) for batch in make()]


def test_skipped_batches_are_not_read(tmp_path):
    reads = []

    def make():
        return DataLoader(range(10), 2, collate_fn=lambda b: reads.extend(b) or torch.tensor(b))

    train(tmp_path, make, fail_at=8, epochs=2)
    reads.clear()
    train(tmp_path, make, epochs=2)
    assert reads == [6, 7, 8, 9]


def test_an_endless_sampler(tmp_path, monkeypatch):
    monkeypatch.setattr(positions, "DRAWN_AHEAD", 4)

    def make():
        return DataLoader(range(99), 2, sampler=itertools.count())

    train(tmp_path, make, fail_at=5)
    assert [batch for _, _, batch, _ in train(tmp_path, make, fail_at=7)] == [[10, 11], [12, 13]]


def test_a_finished_run_goes_on_with_more_epochs(tmp_path):
    unbroken = train(tmp_path / "a", LOADERS["shuffled"])
    parts = [train(tmp_path / "b", LOADERS["shuffled"], epochs=epochs) for epochs in (2, 1, 3)]
    assert list(itertools.chain(*parts)) == unbroken


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 200), st.integers(1, 9), st.integers(1, 9))
@example(13, 3, 4)
def test_the_rest_of_an_epoch_is_dealt_out_once_in_equal_steps(samples, ranks, size):
    rest = list(range(samples))
    hands = [positions.deal(rest, rank, ranks, size, drop_last=False) for rank in range(ranks)]
    assert len({len(hand) for hand in hands}) == 1
    batches = list(itertools.chain(*hands))
    assert all(0 < len(batch) <= size + 2 for batch in batches)
    dealt = sorted(itertools.chain(*batches))
    assert dealt == rest if samples >= ranks else set(dealt) == set(rest)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 7), st.integers(0, 5)), max_size=4))
def test_the_batch_size_may_change_between_attempts(attempts):
    seen = []
    with tempfile.TemporaryDirectory() as directory:
        for size, steps in [*attempts, (3, 99)]:
            sampler = data.DistributedSampler(range(17), 1, 0)

            def make(size=size, sampler=sampler):
                return DataLoader(range(17), size, sampler=sampler)

            seen += train(directory, make, fail_at=len(seen) + steps, epochs=2)
    for epoch in (0, 1):
        assert sorted(i for _, e, batch, _ in seen if e == epoch for i in batch) == list(range(17))
