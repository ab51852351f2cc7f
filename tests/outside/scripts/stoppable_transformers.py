"""The Trainer with our callback. It dawdles until it has been stopped once."""

import time
from pathlib import Path

from plain_transformers import make_trainer
from toy import leave_weights
from transformers import TrainerCallback

import jupyter_xz as xz

output = Path("/work/output")
last = max(output.glob("checkpoint-*"), default=None)


class Dawdle(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        time.sleep(0 if last else 1)


how = {"max_steps": 60, "logging_steps": 1, "eval_strategy": "steps", "eval_steps": 2}
trainer = make_trainer(output, [xz.trainer_callback(), Dawdle()], **how)
trainer.train(resume_from_checkpoint=last and str(last))
leave_weights(output, trainer.model, trainer.state.global_step)
