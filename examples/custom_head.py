"""A head of your own is any module with `prior`, `batch_prior`, `forward` and `for_prior`."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier


class RunningCountsHead(nn.Module):
    """Logit adjustment by the labels met so far, for a stream whose counts are not known in advance."""

    def __init__(self, num_classes):
        super().__init__()
        self.register_buffer("counts", torch.ones(num_classes))

    @property
    def prior(self):
        return self.counts / self.counts.sum()

    batch_prior = prior

    def forward(self, logits, *, mask=None, target=None):
        if self.training:
            self.counts += target[mask].bincount(minlength=len(self.counts))
        return logits + self.prior.log()

    def for_prior(self, logits, prior):
        if isinstance(prior, str):  # "uniform"
            return logits
        return logits + torch.as_tensor(prior).to(logits).log()


def loader(size):
    labels = torch.multinomial(torch.tensor([0.9, 0.08, 0.02]), size, replacement=True)
    return DataLoader(TensorDataset(torch.randn(size, 3) + 2 * torch.eye(3)[labels], labels), batch_size=64)


torch.manual_seed(0)
model = Classifier(nn.Linear(3, 3), RunningCountsHead(3), lr=0.03)
trainer = lightning.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(model, loader(4000), loader(2000))
recall = {prior: scores["recall"][2].item() for prior, scores in model.scores["val"].items()}
print("Recall of the rarest class:", recall)
