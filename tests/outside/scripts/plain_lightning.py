"""Lightning, told neither `devices` nor `num_nodes`. Usage: plain_lightning.py OUTPUT"""

import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader
from toy import Rows, leave_weights


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def training_step(self, batch):
        self.log("loss", loss := self.loss(batch), on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]

    def train_dataloader(self):
        return DataLoader(Rows(), batch_size=2, num_workers=1)

    def val_dataloader(self):
        return DataLoader(Rows(), batch_size=8)


if __name__ == "__main__":
    model, trainer = Line(), lightning.Trainer(default_root_dir=sys.argv[1], max_epochs=1)
    trainer.fit(model)
    leave_weights(Path(sys.argv[1]), model, trainer.global_step)
