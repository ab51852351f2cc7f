"""Messages of every length between the ranks. The argument is the LOCAL_WORLD_SIZE to pretend."""

import os
import random
import sys

import torch.distributed as dist

from jupyter_xz.worker.resume.peers import Peers

dist.init_process_group("gloo")
os.environ["LOCAL_WORLD_SIZE"] = sys.argv[1]
peers, chance = Peers(), random.Random(1)
for _ in range(60):
    lengths = [chance.choice([0, 1, 240, 5000, 65_520, 900_000]) for _ in range(peers.size)]
    messages = [chance.randbytes(length + chance.randrange(20)) for length in lengths]
    assert peers.gather(messages[peers.rank]) == messages
print(type(peers._wire).__name__)
dist.barrier()
