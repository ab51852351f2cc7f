"""TensorBoard's files, and what a running one makes of them."""

import httpx
from tensorboard.summary import Writer

from tests.support import wait_for


def write_events(folder, losses):
    writer = Writer(str(folder))
    for step, loss in enumerate(losses):
        writer.add_scalar("loss", loss, step)
    writer.close()


def scalars(url, run, count=1):
    """`url` is the one that signs in."""
    base, _, query = url.partition("?")

    def read():
        reply = httpx.get(
            f"{base}data/plugin/scalars/scalars?run={run}&tag=loss&{query}", timeout=60
        )
        return reply.is_success and len(reply.json()) >= count and reply.json()

    return [value for _, _, value in wait_for(read, every=0.5)]
