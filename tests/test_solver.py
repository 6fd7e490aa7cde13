import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import norm

from rs_lightning import estimate_prior
from rs_lightning.errors import InputError
from rs_lightning.solver.estimate import ConvergenceWarning
from rs_lightning.solver.likelihood import Likelihood
from rs_lightning.solver.responsibility import pull

pytestmark = pytest.mark.filterwarnings("error")
every_method = pytest.mark.parametrize("method", ["accelerated", "newton", "em"])
fast_methods = pytest.mark.parametrize("method", ["accelerated", "newton"])
seeds = st.integers(0, 2**31)


def problem(rows, classes, strength=1.5, seed=0):
    rng = np.random.default_rng(seed)
    mix = np.geomspace(1, 0.01, classes)
    labels = rng.choice(classes, rows, p=mix / mix.sum())
    return torch.from_numpy(strength * (rng.normal(size=(rows, classes)) + strength * np.eye(classes)[labels]))


def mean_log_likelihood(logs, mix):
    return (logs + mix.log()).logsumexp(1).mean()


def true_gap(logs, mix, weights=None, smoothing=0.0):
    weights = torch.ones_like(logs[:, 0]) if weights is None else weights
    counts = torch.zeros_like(mix) + smoothing
    pull = weights @ (logs - (logs + mix.log()).logsumexp(1, keepdim=True)).exp()
    return float((pull + torch.where(counts > 0, counts / mix, 0)).max() / (weights.sum() + counts.sum())) - 1


def orbit(logs, steps, **options):
    with pytest.warns(ConvergenceWarning):
        return estimate_prior(logs, method="em", tol=0, max_steps=steps, **options).orbit


@every_method
def test_agrees_with_scipy(method, device):
    logs = problem(300, 6)
    f = logs.exp().numpy()
    expected = minimize(
        lambda mix: -np.log(f @ mix).mean(),
        np.full(6, 1 / 6),
        bounds=[(0, 1)] * 6,
        constraints={"type": "eq", "fun": lambda mix: mix.sum() - 1},
        tol=1e-14,
    ).x
    result = estimate_prior(logs.to(device), method=method)
    assert result.converged
    assert result.identifiable
    assert result.prior.device.type == device
    np.testing.assert_allclose(result.prior.cpu(), expected, atol=1e-5)
    assert result.gap == pytest.approx(true_gap(logs, result.prior.cpu()), abs=1e-13)


@fast_methods
@given(seeds)
def test_certificate_holds_on_awkward_problems(method, seed):
    rng = np.random.default_rng(seed)
    rows, classes = rng.choice([1, 3, 40, 300]), rng.choice([1, 2, 7, 60])
    logs = problem(rows, classes, rng.choice([0.01, 1, 30]), seed)
    logs[:, classes // 2] = logs[:, 0] + rng.choice([0, 1e-6, 1]) * torch.from_numpy(rng.normal(size=rows))
    weights = torch.from_numpy(np.exp(rng.choice([0, 6]) * rng.normal(size=rows)))
    smoothing = rng.choice([0, 1e-30, 1e-6, 2])
    start = rng.permutation(np.eye(classes)[0])
    mix = estimate_prior(logs, weights=weights, smoothing=smoothing, start=start, method=method).prior
    assert mix.min() >= 0
    assert float(mix.sum()) == pytest.approx(1)
    assert true_gap(logs, mix, weights, smoothing) < 1.001e-8


@pytest.mark.parametrize("shape", [(600, 150), (40, 400), (6, 4200)])
def test_many_classes(shape, device):
    logs = problem(*shape, 2.5).to(device)
    assert true_gap(logs, estimate_prior(logs).prior) < 1.001e-8


@fast_methods
def test_a_fine_grid_of_overlapping_classes(method):
    logs = -0.5 * (2 * torch.randn(400, 1, dtype=torch.float64) - torch.linspace(-5, 5, 160)) ** 2
    assert true_gap(logs, estimate_prior(logs, method=method).prior) < 1.001e-8


def test_rows_in_several_blocks_change_nothing():
    logs, weights = problem(1500, 5).float().requires_grad_(), torch.arange(1500) % 7
    whole = estimate_prior(logs, weights=weights).prior
    blocked = estimate_prior(logs.repeat(100, 1), weights=weights.repeat(100)).prior
    torch.testing.assert_close(blocked, whole)
    torch.testing.assert_close(torch.autograd.grad(blocked[0], logs), torch.autograd.grad(whole[0], logs))


def test_nor_do_blocks_that_are_too_many_to_keep():
    logs, mix = problem(1000, 100).half(), torch.rand(100, dtype=torch.float64)
    likelihood = Likelihood(logs.repeat(350, 1), None, torch.zeros_like(mix))
    first, second = ([block for _, block in likelihood.blocks()][-1] for _ in range(2))
    assert first is not second
    torch.testing.assert_close(mix * likelihood.at(mix).pull, (logs + mix.log()).softmax(1).mean(0))


def test_the_map_sums_each_groups_responsibilities_under_its_own_mix():
    logs, mixes, groups = problem(30, 4), torch.rand(4, 3, dtype=torch.float64), torch.arange(30) % 3
    expected = torch.stack([(logs[groups == g] + mixes[:, g].log()).softmax(1).sum(0) for g in range(3)], 1)
    torch.testing.assert_close(mixes * pull(logs.exp(), logs.exp().T, mixes, torch.eye(3)[groups])[2], expected)


@given(seeds)
def test_the_orbit_follows_the_map_and_climbs(seed):
    logs = problem(30, 4, seed=seed)
    path = orbit(logs, 6)
    assert path.shape == (7, 4)
    torch.testing.assert_close(path[1:], (logs + path[:-1, None].log()).softmax(2).mean(1))
    assert (torch.stack([mean_log_likelihood(logs, mix) for mix in path]).diff() > 0).all()


@given(seeds)
def test_scaling_rows_or_the_start_changes_nothing(seed):
    logs, start = problem(30, 4, seed=seed), torch.tensor([1.0, 2, 3, 4])
    torch.testing.assert_close(orbit(logs + 50 * torch.randn(30, 1), 3, start=7 * start), orbit(logs, 3, start=start))


@given(seeds)
def test_every_start_reaches_one_maximiser_and_the_gap_bounds_the_shortfall(seed):
    logs, start = problem(50, 4, seed=seed), np.random.default_rng(seed).dirichlet([0.3] * 4)
    best = estimate_prior(logs, tol=1e-12).prior
    torch.testing.assert_close(estimate_prior(logs, start=start, tol=1e-12).prior, best, atol=1e-6, rtol=0)
    rough = estimate_prior(logs, start=start, method="em", tol=0.05)
    assert mean_log_likelihood(logs, best) - mean_log_likelihood(logs, rough.prior) <= rough.gap + 1e-12


def test_error_falls_as_the_root_of_the_sample_size():
    rng, mix, means = np.random.default_rng(0), np.array([0.6, 0.3, 0.1]), np.array([0.0, 2, 4])

    def error(rows):
        x = rng.normal(rng.choice(means, rows, p=mix))
        return np.linalg.norm(estimate_prior(norm.logpdf(x[:, None], means)).prior - mix)

    sizes = [100, 1000, 10_000]
    errors = [np.mean([error(rows) for _ in range(20)]) for rows in sizes]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_plain_iteration_converges_at_the_jacobians_largest_eigenvalue():
    logs = problem(500, 3, 1.0)
    best = estimate_prior(logs, tol=1e-13).prior
    jacobian = torch.autograd.functional.jacobian(lambda mix: (logs + mix.log()).softmax(1).mean(0), best)
    lengths = orbit(logs, 150).diff(dim=0).norm(dim=1)
    assert float(lengths[-1] / lengths[-2]) == pytest.approx(
        float(torch.linalg.eigvals(jacobian).abs().max()), abs=2e-3
    )


@every_method
@pytest.mark.parametrize("alpha", [0.2, 1.0, 1.4, 1.6, 2.0, 10.0])
def test_two_samples(method, alpha):
    expected = 0 if alpha <= 1.5 else 1 - 1 / (2 * (alpha - 1))
    result = estimate_prior(np.log([[0.5, 1], [alpha, 1]]), method=method, tol=1e-10)
    assert result.prior[0] == pytest.approx(expected, abs=1e-6)


def test_a_guessed_mean_gets_most_weight_where_it_is_right():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(5000) < 0.8, rng.normal(0, 3**0.5, 5000), rng.normal(2.5, 0.2, 5000))
    guesses = np.linspace(0, 4, 17)
    shares = [estimate_prior(norm.logpdf(x[:, None], [0, guess], [3**0.5, 0.2])).prior[1] for guess in guesses]
    assert guesses[np.argmax(shares)] == 2.5
    assert max(shares) == pytest.approx(0.2, abs=0.02)


@fast_methods
def test_a_third_class_that_blends_two_others(method):
    f = problem(200, 2).exp()
    f[:100] = f[:100].flip(1)
    below, level, above = (
        estimate_prior(torch.column_stack([f, scale * (0.3 * f[:, 0] + 0.7 * f[:, 1])]).log(), method=method)
        for scale in (0.95, 1, 1.05)
    )
    assert below.prior[2] == 0
    assert above.prior[2] > 0.1
    assert (below.identifiable, level.identifiable, above.identifiable) == (True, False, True)


@every_method
def test_twin_and_impossible_classes(method):
    logs = problem(100, 2)
    expected = estimate_prior(logs).prior
    result = estimate_prior(torch.column_stack([logs, logs[:, 0], torch.full((100,), -math.inf)]), method=method)
    assert float(result.prior[0] + result.prior[2]) == pytest.approx(float(expected[0]), abs=1e-5)
    assert result.prior[3] == 0
    assert not result.identifiable


def test_smoothing_or_a_vertex_makes_the_mix_unique():
    assert not estimate_prior(torch.zeros(1, 3)).identifiable
    assert estimate_prior(torch.zeros(1, 3), smoothing=0.1).identifiable
    assert estimate_prior(torch.tensor([[1.0, 0, 0]])).identifiable


@every_method
def test_zeros_in_the_start_very_low_logs_and_one_class(method):
    logs = problem(200, 3)
    expected = estimate_prior(logs).prior
    for result in (estimate_prior(logs, start=[0, 0, 1], method=method), estimate_prior(logs - 1e5, method=method)):
        torch.testing.assert_close(result.prior, expected, atol=1e-5, rtol=0)
    assert estimate_prior(logs[:, :1], method=method).prior.tolist() == [1]


def test_a_start_at_the_optimum_needs_no_step():
    logs = problem(20, 10)
    best = estimate_prior(logs).prior
    assert (best == 0).any()
    assert estimate_prior(logs, start=best).steps == 0


@every_method
def test_weights_repeat_rows_and_zero_hides_them(method):
    logs, weights = problem(40, 3), torch.arange(40) % 3
    expected = estimate_prior(logs.repeat_interleave(weights, 0), smoothing=1).prior
    logs[weights == 0] = math.nan
    result = estimate_prior(logs, weights=weights, smoothing=1, method=method)
    torch.testing.assert_close(result.prior, expected, atol=1e-6, rtol=0)


@every_method
def test_smoothing_adds_pseudo_counts(method):
    logs, counts = problem(20, 4), torch.tensor([0, 0.5, 1e-9, 3], dtype=torch.float64)
    mix = estimate_prior(logs, smoothing=counts, method=method).prior
    torch.testing.assert_close(mix, ((logs + mix.log()).softmax(1).sum(0) + counts) / (20 + counts.sum()))
    torch.testing.assert_close(estimate_prior(logs[:0], smoothing=counts, method=method).prior, counts / counts.sum())


def test_arrays_and_tensors_of_any_kind():
    logs = problem(50, 3).half()
    expected = estimate_prior(logs).prior
    assert expected.dtype == torch.float64
    read_only = logs.numpy().copy()
    read_only.flags.writeable = False
    for given_logs in (read_only, logs.numpy()[::-1], logs.numpy().astype(">f8"), logs.tolist()):
        prior = estimate_prior(given_logs).prior
        assert isinstance(prior, np.ndarray)
        np.testing.assert_allclose(prior, expected, atol=1e-7)
    original = logs.double()
    estimate_prior(original)
    assert torch.equal(original, logs.double())


@pytest.mark.parametrize(("method", "remedy"), [("em", "accelerated"), ("accelerated", "max_steps")])
def test_stopping_early_warns(method, remedy):
    logs = problem(100, 5)
    with pytest.warns(ConvergenceWarning, match=remedy):
        result = estimate_prior(logs, method=method, max_steps=2)
    assert (result.converged, result.steps) == (False, 2)
    assert result.gap == pytest.approx(true_gap(logs, result.prior))


@pytest.mark.parametrize(
    ("row", "message"), [([0, math.nan], "NaN"), ([0, math.inf], "inf"), ([-math.inf] * 2, "impossible")]
)
def test_a_bad_row_is_named(row, message):
    logs = torch.zeros(200_000, 2)
    logs[150_000] = torch.tensor(row)
    with pytest.raises(InputError, match=f"Row 150000 .*{message}"):
        estimate_prior(logs, weights=torch.arange(200_000) > 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_likelihood": [0.0, 1.0]}, "shape"),
        ({"log_likelihood": [["a", "b"]]}, "real numbers"),
        ({"weights": [1, -1]}, "entry 1"),
        ({"weights": [1]}, "shape"),
        ({"weights": [0, 0]}, "no sample"),
        ({"smoothing": -1}, "smoothing"),
        ({"start": [0, 0, 0]}, "start"),
        ({"method": "newtn"}, "Did you mean 'newton'"),
        ({"tol": math.nan}, "tol"),
        ({"max_steps": 1.5}, "max_steps"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        estimate_prior(**({"log_likelihood": torch.zeros(2, 3)} | options))


def exact(logs, weights=None, smoothing=0.0):
    return estimate_prior(logs, weights=weights, smoothing=smoothing, tol=1e-14).prior


@pytest.mark.parametrize("shape", [(8, 4), (3, 6)])
def test_gradcheck_on_the_boundary_and_inside(shape, device):
    logs = problem(*shape).to(device).requires_grad_()
    weights, counts = (torch.rand(size, dtype=torch.float64, device=device).add(0.2).requires_grad_() for size in shape)
    assert (exact(logs, weights) == 0).any()
    assert torch.autograd.gradcheck(exact, (logs, weights), atol=1e-6)
    assert torch.autograd.gradcheck(exact, (logs, weights, counts), atol=1e-6)


@pytest.mark.parametrize("smoothing", [0, 1e-12, 0.1])
def test_gradient_with_many_classes_matches_differences(smoothing):
    logs = problem(300, 200, 2.5).requires_grad_()
    direction, readout = torch.randn_like(logs), torch.randn(200, dtype=torch.float64)
    (gradient,) = torch.autograd.grad(exact(logs, None, smoothing) @ readout, logs)
    ahead, behind = (exact(logs.detach() + step * direction, None, smoothing) @ readout for step in (1e-6, -1e-6))
    assert float((gradient * direction).sum()) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("smoothing", [1e-10, 1e-3])
def test_gradient_of_a_tiny_shares_logarithm(smoothing):
    logs = problem(8, 4).requires_grad_()
    assert torch.autograd.gradcheck(lambda logs: exact(logs, None, smoothing).log(), logs, atol=1e-5)


@every_method
def test_gradient_ignores_flat_directions_hidden_rows_and_zero_shares(method):
    base = torch.randn(30, 2, dtype=torch.float64).mul(3).requires_grad_()
    (expected,) = torch.autograd.grad(exact(base)[1].log(), base)
    assert expected.abs().max() > 0.01
    logs = torch.column_stack([base, base[:, 0], torch.full((30,), -math.inf)])
    logs = torch.vstack([logs, torch.full((4,), math.nan)])
    shares = estimate_prior(logs, weights=torch.arange(31) < 30, method=method).prior.log()
    (gradient,) = torch.autograd.grad(shares[1], base, retain_graph=True)
    torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)
    (of_a_twin,) = torch.autograd.grad(shares[0], logs)
    assert of_a_twin.abs().max() < 1
    assert not of_a_twin[30].any()
