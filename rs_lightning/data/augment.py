"""Augmentation of a whole batch of images at once, on the batch's device."""

from collections.abc import Callable

import torch
from torch import Tensor


def shift_and_flip(images: Tensor, shift: int, flip: bool) -> Tensor:
    """Pad by `shift` and crop at random, then mirror half the images. Each image has its own draw."""
    count, device = len(images), images.device
    if shift:
        height, width = images.shape[2:]
        windows = torch.nn.functional.pad(images, [shift] * 4).unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * shift + 1, (2, count), device=device)
        images = windows[torch.arange(count, device=device), :, top, left]
    if flip:
        images = torch.where(torch.rand(count, 1, 1, 1, device=device) < 0.5, images.flip(3), images)
    return images


def mixer(classes: int, mixup: float | None, cutmix: float | None) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Blends each image and its label with the previous one in the batch, by either method if both are on.

    `mixup` and `cutmix` are the alphas of the Beta distributions that the blend is drawn from.
    """
    from torchvision.transforms import v2

    alphas = {v2.MixUp: mixup, v2.CutMix: cutmix}
    either = v2.RandomChoice([method(alpha=float(alpha)) for method, alpha in alphas.items() if alpha])

    def mix(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # An ignored label becomes a row of zeros, which the loss also ignores, and lends nothing to its neighbour.
        shares = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
        pairs = ((labels >= 0) & (labels >= 0).roll(1))[:, None]
        mixed_images, mixed_shares = either(images, shares)
        return torch.where(pairs[..., None, None], mixed_images, images), torch.where(pairs, mixed_shares, shares)

    return mix
