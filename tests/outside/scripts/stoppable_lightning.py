"""Lightning with our callback. It dawdles until it has been stopped once."""

import time
from pathlib import Path

import lightning
from plain_lightning import Line
from toy import leave_weights

import jupyter_xz as xz

output = Path("/work/output")
last = next(output.glob("stopped.ckpt"), None)


class Dawdle(lightning.Callback):
    def on_train_batch_start(self, *_):
        time.sleep(0 if last else 0.5)


how = {"max_steps": 60, "log_every_n_steps": 1, "accumulate_grad_batches": 2}
callbacks = [xz.lightning_callback(), Dawdle()]
model, trainer = Line(), lightning.Trainer(default_root_dir=output, callbacks=callbacks, **how)
trainer.fit(model, ckpt_path=last)
leave_weights(output, model, trainer.global_step)
