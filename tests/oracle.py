"""The method's plain formulas, in float64 under autograd. Shares no code with the package."""

import torch

EPS = torch.finfo(torch.float32).eps


def responsible_step(logits, start, iterations, memory=0.0, horizon=0.0, mask=None):
    """One training batch. Returns the output, π_C and the next π₀."""
    logits, start = logits.double(), start.double()
    rows = logits.movedim(1, -1).reshape(-1, len(start))
    if mask is not None:
        rows = rows[mask.reshape(-1)]
    prior = start
    for _ in range(iterations):
        counts = torch.softmax(rows + prior.log(), dim=1).sum(0)
        prior = (counts + memory * start) / (len(rows) + memory)
    following = ((counts.detach() + horizon * start) / (len(rows) + horizon)).clamp_min(EPS)
    output = (logits.movedim(1, -1) + prior.log()).movedim(-1, 1)
    return output, prior.detach(), following / following.sum()


def exact_log_likelihoods(shares, size, separation=3.0):
    """Labels from `shares`, with the true log-likelihoods of unit Gaussians centred on scaled one-hot vectors."""
    labels = torch.multinomial(shares, size, replacement=True)
    x = torch.randn(size, len(shares)) + separation * torch.nn.functional.one_hot(labels, len(shares))
    return separation * x, labels
