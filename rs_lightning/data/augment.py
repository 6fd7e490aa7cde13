"""Augmentation of a whole batch of images at once, on the batch's device."""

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
