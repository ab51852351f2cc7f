"""The Hugging Face Trainer with its defaults. Usage: plain_transformers.py OUTPUT"""

import sys
from pathlib import Path

import torch
from toy import ROWS, leave_weights
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


def make_trainer(output, callbacks=None, **arguments):
    set_seed(0)
    config = GPT2Config(
        vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (ROWS, 8))]
    arguments = {"per_device_train_batch_size": 2, "num_train_epochs": 1, **arguments}
    return Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(output_dir=output, **arguments),
        train_dataset=rows,
        eval_dataset=rows[:8],
        callbacks=callbacks,
    )


if __name__ == "__main__":
    trainer = make_trainer(sys.argv[1])
    trainer.train()
    leave_weights(Path(sys.argv[1]), trainer.model, trainer.state.global_step)
