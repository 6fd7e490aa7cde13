"""A loss, a Dataset and a segmentation task for rs-train. docs/own-code.md has the commands."""

import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.transforms import v2


class PolyLoss(nn.Module):
    """Cross-entropy plus epsilon times the probability of being wrong (Leng et al., 2022)."""

    def __init__(self, epsilon=1.0):
        super().__init__()
        self.epsilon = epsilon

    def forward(self, logits, target):
        losses = nn.functional.cross_entropy(logits, target, reduction="none")
        return (losses + self.epsilon * (1 - (-losses).exp())).mean()


class Tints(Dataset):
    """Noisy images, each a little more red, green or blue."""

    classes = ["red", "green", "blue"]

    def __init__(self, train=True):
        stream = torch.Generator().manual_seed(int(train))
        self.targets = torch.arange(900 if train else 300) % 3
        noise = torch.randn(len(self.targets), 3, 8, 8, generator=stream)
        self.images = noise + 0.4 * torch.eye(3)[self.targets, :, None, None]
        self.transform = v2.RandomHorizontalFlip() if train else v2.Identity()

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.targets[index]


class Lesions(LightningDataModule):
    """Noisy images with one bright square each. The top edge has the label 255."""

    classes = ["background", "lesion"]

    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def examples(self, count, seed):
        stream, labels = torch.Generator().manual_seed(seed), torch.zeros(count, 32, 32, dtype=torch.uint8)
        for label, (top, left) in zip(labels, torch.randint(4, 24, (count, 2), generator=stream), strict=True):
            label[top : top + 8, left : left + 8] = 1
        images = torch.randn(count, 3, 32, 32, generator=stream) + 2 * labels[:, None]
        labels[:, :4] = 255
        return TensorDataset(images, labels)

    def train_dataloader(self):
        return DataLoader(self.examples(128, 0), self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.examples(16, 1), self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.examples(16, 2), self.batch_size)


def segmenter(num_classes):
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, num_classes, 3, padding=1))
