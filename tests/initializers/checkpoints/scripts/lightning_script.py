"""Lightning's default folders, below one root."""

import json
import sys

import lightning
import torch
from wait import at_step

out, resume = sys.argv[1:]
lightning.seed_everything(0)


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        at_step(self.global_step)
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


trainer = lightning.Trainer(default_root_dir=out, max_epochs=4, accelerator="cpu", log_every_n_steps=1)
trainer.fit(Line(), torch.utils.data.DataLoader(torch.ones(2, 4)), ckpt_path=resume or None)
trainer.save_checkpoint(f"{out}/final.ckpt")
print(json.dumps({"loss": trainer.callback_metrics["loss"].item()}))
