"""Learn to guess the next byte of some text: `jupyter xz train --nodes 2 train.py [FOLDER]`."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import jupyter_xz as xz

CONTEXT, WIDTH = 8, 16

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help="files to read, in place of this script")
parser.add_argument("--lr", type=float, default=3e-3)
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

files = sorted(filter(Path.is_file, args.folder.rglob("*"))) if args.folder else [Path(__file__)]
data = torch.tensor(list(b"".join(file.read_bytes() for file in files)))
if len(data) <= CONTEXT:
    parser.error(f"{args.folder} holds no text.")

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
print(f"Rank {dist.get_rank()} of {dist.get_world_size()} read {len(data):,} bytes")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(
        nn.Embedding(256, WIDTH),
        nn.Flatten(),
        nn.Linear(CONTEXT * WIDTH, 128),
        nn.GELU(),
        nn.Linear(128, 256),
    )
)
optimizer = torch.optim.AdamW(model.parameters(), args.lr)

with xz.Resume(model=model, optimizer=optimizer, every=100) as run:
    for _ in run.steps(args.steps):
        batch = data[torch.randint(len(data) - CONTEXT, (64, 1)) + torch.arange(CONTEXT + 1)]
        loss = nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        xz.log(loss=loss.item())

if dist.get_rank() == 0:
    torch.save(model.module.state_dict(), Path(os.environ["XZ_OUTPUT_DIR"], "model.pt"))
dist.destroy_process_group()
