"""A Lightning run: `train.py URL EPOCHS [CHECKPOINT]`."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger


class Model(lightning.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        loss = (self.layer(batch) - 1).square().mean()
        self.log("loss", loss)
        if self.current_epoch:  # a new column, for which the CSV is rewritten
            self.log("late", 1.0)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


if __name__ == "__main__":
    url, epochs, checkpoint = [*sys.argv[1:], None][:3]
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=int(epochs),
        log_every_n_steps=1,
        logger=[CSVLogger(url, "csv", flush_logs_every_n_steps=2), TensorBoardLogger(url, "board")],
        callbacks=ModelCheckpoint(f"{url}/checkpoints", save_last=True),
        enable_progress_bar=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 2), batch_size=2), ckpt_path=checkpoint)
