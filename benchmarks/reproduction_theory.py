"""The dissertation's claims about the responsibility map itself: consistency, convergence rate and worked cases.

Consistency is measured over 20 random mixtures of 20 Gaussians. Only slopes compare, since the published covariances
cannot be recovered.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from printing import print_table
from scipy.stats import norm
from trials import with_interval

from rs_lightning import estimate_prior

_PUBLISHED_ERRORS = {10: 0.373, 100: 0.134, 1000: 0.0427, 100_000: 0.00434}  # Table 3.3
_MIXTURES = 20


def reproduce_theory(images: Path) -> None:
    print_consistency()
    print_convergence_rates()
    draw_worked_cases(images / "fixed-points.png")


def _slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.polyfit(x, y, 1)[0]


def _estimation_error(size: int, seed: int, deviation: float = 0.05) -> float:
    """On a random mixture of 20 round Gaussians with means in the unit square."""
    stream = np.random.default_rng(seed)
    means, shares = stream.random((20, 2)), stream.dirichlet(np.ones(20))
    points = stream.normal(means[stream.choice(20, size, p=shares)], deviation)
    log_likelihood = -np.square((points[:, None] - means) / deviation).sum(2) / 2
    return float(np.linalg.norm(estimate_prior(log_likelihood).prior - shares))


def print_consistency() -> None:
    sizes, published = np.transpose(list(_PUBLISHED_ERRORS.items()))
    errors = np.array([[_estimation_error(int(size), seed) for seed in range(_MIXTURES)] for size in sizes])
    ours_slope, their_slope = (_slope(np.log(sizes), np.log(values)) for values in (errors, published))
    print_table(
        ["", *(f"N = {size:,.0f}" for size in sizes), "Slope"],
        [
            ["Published", *map(str, published), f"{their_slope:.2f}".replace("-", "−")],
            ["Ours", *(with_interval(row, 4) for row in errors), with_interval(ours_slope, 2)],
        ],
        title="Consistency: mean distance from the true mix",
    )


def _rates(likelihood: np.ndarray) -> list[float]:
    """The measured slopes of the log step length, in Euclidean and Hilbert distance, and both predictions."""
    estimate = estimate_prior(np.log(likelihood), method="em", tol=1e-11)
    orbit = estimate.orbit[len(estimate.orbit) // 2 :]
    lengths = np.linalg.norm(np.diff(orbit, axis=0), axis=1), np.ptp(np.diff(np.log(orbit), axis=0), axis=1)
    ratios = likelihood / (likelihood @ estimate.prior)[:, None]
    jacobian = np.diag(ratios.mean(0)) - estimate.prior[:, None] * (ratios.T @ ratios) / len(ratios)
    return [
        *(float(_slope(np.arange(len(length)), np.log(length))) for length in lengths),
        np.log(np.abs(np.linalg.eigvals(jacobian)).max()),
        -1 / np.linalg.norm(likelihood, 2),
    ]


def print_convergence_rates() -> None:
    means, shares = np.arange(5) * 2.0, [0.3, 0.1, 0.25, 0.15, 0.2]
    rows = []
    for size, scale in [(1000, 1), (10_000, 1), (50_000, 1), (50_000, 100)]:
        stream = np.random.default_rng(0)
        points = stream.normal(stream.choice(means, size, p=shares))
        rates = _rates(scale * norm.pdf(points[:, None], means))
        name = f"{size:,}" if scale == 1 else f"{size:,}, with F × {scale}"
        rows.append([name, *(f"{rate:.4f}".replace("-", "−") for rate in rates)])
    header = ["N", "Measured, Euclidean", "Measured, Hilbert", "Log of the largest eigenvalue", "−1/σ_max(F)"]
    print_table(header, rows, title="Convergence rate: slope of the log step length")


def _fixed_points(likelihoods: list[np.ndarray], column: int) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.array([estimate_prior(np.log(likelihood), tol=1e-12).prior[column] for likelihood in likelihoods])


def draw_worked_cases(path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    two_samples, wrong_mean, third_column = figure.subplots(1, 3)

    alphas = np.linspace(0.2, 6, 59)
    found = _fixed_points([np.array([[0.5, 1], [alpha, 1]]) for alpha in alphas], 0)
    exact = 1 - 1 / (2 * (np.maximum(alphas, 1.5) - 1))
    two_samples.plot(alphas, found, ".", label="estimate_prior")
    two_samples.plot(alphas, exact, "k", lw=0.8, label="closed form")
    two_samples.set(title="Two samples: (1/2, 1) and (α, 1)", xlabel="α", ylabel="first class's share")
    two_samples.legend(frameon=False)
    rows = [["Two samples: largest distance from the closed form", f"{np.abs(found - exact).max():.0e}"]]

    stream = np.random.default_rng(0)
    points = np.concatenate([stream.normal(0, 3**0.5, 8000), stream.normal(2.5, 0.2, 2000)])[:, None]
    alphas = np.linspace(0, 5, 101)
    found = _fixed_points([norm.pdf(points, [0, alpha], [3**0.5, 0.2]) for alpha in alphas], 1)
    wrong_mean.plot(alphas, found, ".")
    wrong_mean.set(title="A mean of 2.5, guessed as α", xlabel="α", ylabel="second class's share")
    rows.append(["A guessed mean: the peak", f"{found.max():.3f} at α = {alphas[found.argmax()]:.2f}"])

    pair = norm.pdf(points, [0, 2.5], [3**0.5, 0.2])
    scales = np.linspace(0.805, 1.495, 70)
    found = _fixed_points([np.column_stack([pair, scale * pair @ [0.3, 0.7]]) for scale in scales], 2)
    third_column.plot(scales, found, ".")
    third_column.set(title="F₃ = λ (0.3 F₁ + 0.7 F₂)", xlabel="λ", ylabel="third column's share")
    rows.append(["A third column: largest share for λ < 1", f"{found[scales < 1].max():.3f}"])
    rows.append(["A third column: least share for λ > 1", f"{found[scales > 1].min():.3f}"])

    print_table(["Case", "Ours"], rows, title="Worked cases")
    figure.savefig(path, dpi=100)
