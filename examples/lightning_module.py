"""An existing LightningModule. The two marked lines add the head; the metrics and the monitor are optional."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import ClassMetrics, PriorMonitor, ResponsibleHead

CLASSES = ["ok", "review", "fraud"]


class Model(lightning.LightningModule):
    def __init__(self, counts):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 3))
        self.head = ResponsibleHead(3, iterations=4, prior=counts)  # 1
        self.metrics = ClassMetrics(CLASSES)

    def training_step(self, batch):
        x, y = batch
        return nn.functional.cross_entropy(self.head(self.network(x)), y)  # 2

    def validation_step(self, batch):
        x, y = batch
        self.metrics.update(self.head.for_prior(self.network(x), "uniform"), y)

    def on_validation_epoch_end(self):
        self.log_dict(self.metrics.scalars(), sync_dist=True)
        self.metrics.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def loader(size):
    labels = torch.multinomial(torch.tensor([0.9, 0.08, 0.02]), size, replacement=True)
    return DataLoader(TensorDataset(torch.randn(size, 3) + 2 * torch.eye(3)[labels], labels), batch_size=64)


torch.manual_seed(0)
training, validation = loader(4000), loader(2000)
trainer = lightning.Trainer(max_epochs=3, devices=1, callbacks=[PriorMonitor(classes=CLASSES)])
trainer.fit(Model(training.dataset.tensors[1].bincount()), training, validation)
recall = trainer.callback_metrics["recall/fraud"].item()
print(f"Recall of fraud: {recall:.2f}. The prior's plot is in {trainer.log_dir}.")
