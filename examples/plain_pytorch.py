"""The responsible head in a plain PyTorch loop, without Lightning and without class counts."""

import torch
from torch import nn

from rs_lightning import ResponsibleHead


def draw(shares, size):
    labels = torch.multinomial(torch.tensor(shares), size, replacement=True)
    return torch.randn(size, 3) + 2 * torch.eye(3)[labels], labels


torch.manual_seed(0)
backbone = nn.Linear(3, 3)
head = ResponsibleHead(3, iterations=4)
optimizer = torch.optim.Adam(backbone.parameters(), lr=0.02)

for _ in range(600):
    x, y = draw([0.9, 0.09, 0.01], 128)
    loss = nn.functional.cross_entropy(head(backbone(x)), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

head.eval()
x, y = draw([1.0, 1.0, 1.0], 3000)
predicted = {"trained": head(backbone(x)).argmax(1), "uniform": head.for_prior(backbone(x), "uniform").argmax(1)}
recall = {prior: (classes[y == 2] == 2).float().mean().item() for prior, classes in predicted.items()}
print("Learned mix:", head.prior)
print("Recall of the rarest class:", recall)
