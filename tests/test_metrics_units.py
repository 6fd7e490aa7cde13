"""Intervals and reliability where rows are not independent, against simulation and SciPy."""

import numpy as np
import pytest
import torch
from scipy import stats

from rs_lightning.display.score_tables import print_scores
from rs_lightning.metrics import final_scores
from rs_lightning.metrics.final import score_batches
from rs_lightning.metrics.samples import as_samples
from rs_lightning.run.plots.probabilities import draw_reliability

SIZES = {
    "equal": lambda rng: np.full(300, 20),
    "a few giants": lambda rng: np.ceil(rng.lognormal(1, 1.8, 300)).astype(int),
    "one holds half": lambda rng: np.r_[3000, np.full(299, 10)],
}


def scorer_of(logits, labels, units=None, batch=10**6, counts=None):
    def batches():
        for rows in torch.arange(len(labels)).split(batch):
            samples = as_samples(logits[rows], labels[rows], logits.shape[1], -100)
            yield {"trained": samples if units is None else samples._replace(units=units[rows])}

    return score_batches(batches, counts)["trained"]


def customers(rng, sizes):
    """A fifth churn, and score 1.5 deviations higher. A customer's rows are nearly equal."""
    churns, units = rng.random(len(sizes)) < 0.2, np.repeat(np.arange(len(sizes)), sizes)
    score = (rng.normal(size=len(sizes)) + 1.5 * churns)[units] + 0.05 * rng.normal(size=len(units))
    logits = np.column_stack([np.ones_like(score), score])
    return torch.from_numpy(logits), torch.from_numpy(churns[units]).long(), torch.from_numpy(units)


def coverage(sizes, trials):
    """Of both recalls and the churners' precision, and the intervals' mean widths."""
    rng, spread = np.random.default_rng(0), np.hypot(1, 0.05)
    kept, found = stats.norm.cdf(1 / spread), stats.norm.cdf(0.5 / spread)
    truth = [kept, found, 0.2 * found / (0.2 * found + 0.8 * (1 - kept))]
    scores = [scorer_of(*customers(rng, sizes(rng))).scores(None) for _ in range(trials)]
    low, high = np.array([[*own["recall_interval"], own["precision_interval"][1]] for own in scores]).transpose(2, 0, 1)
    return ((low <= truth) & (truth <= high)).mean(0), (high - low).mean(0)


@pytest.mark.parametrize("sizes", SIZES)
def test_intervals_cover_whatever_the_sizes_of_the_units(sizes):
    covered, widths = coverage(SIZES[sizes], 150)
    assert covered.min() >= 0.9
    if sizes == "equal":
        assert widths[1] == pytest.approx(np.ptp(stats.binomtest(41, 60).proportion_ci()), rel=0.1)


def test_rows_that_are_their_own_units_change_nothing():
    logits, labels = torch.randn(500, 7), torch.randint(6, (500,))
    labels[::9] = -100
    plain = scorer_of(logits, labels, batch=64).scores(None)
    assert scorer_of(logits, labels, torch.randperm(500), batch=64).scores(None) == plain
    assert plain["effective_support"] == plain["support"]
    assert final_scores(logits, labels, rows_per_unit=np.ones(7)) == final_scores(logits, labels)


def test_copies_in_any_batch_or_as_pixels_or_by_rows_per_unit_count_once(capsys):
    logits, labels = torch.randn(90, 3), torch.randint(3, (90,))
    once = final_scores(logits, labels)
    copies = torch.randperm(90 * 6) % 90
    pixels = logits[..., None, None].expand(-1, -1, 3, 3), labels[:, None, None].repeat(1, 3, 3)
    pixels[1][:, 0] = -100
    patients = [torch.cat([part, part]) for part in pixels]
    for scores in (
        scorer_of(logits[copies], labels[copies], (copies - 45) * 2**56, batch=50).scores(None),
        scorer_of(*patients, torch.arange(180) % 90, batch=8).scores(None),
        scorer_of(*pixels, batch=8).scores(None),
        final_scores(logits[copies], labels[copies], rows_per_unit=[6, 6, 6]),
    ):
        for name in ("recall_interval", "precision_interval"):
            np.testing.assert_allclose(scores[name], once[name])
    print_scores("abc", {"trained": once})
    assert "independent" not in capsys.readouterr().out
    print_scores("abc", {"trained": scores})
    fewest = min(once["support"])
    assert f"the {6 * fewest} of '{'abc'[once['support'].index(fewest)]}' count as {fewest}." in capsys.readouterr().out


def test_pixels_that_err_independently_are_worth_far_more_than_their_images():
    torch.manual_seed(0)
    scores = scorer_of(torch.randn(200, 2, 100), torch.randint(2, (200, 100)), batch=16).scores(None)
    assert min(np.divide(scores["effective_support"], scores["support"])) > 0.6


def test_precision_takes_the_rows_per_unit_of_the_rows_that_were_predicted():
    labels, decided = torch.tensor([0] * 40 + [1] * 20 + [2]), torch.tensor([0] * 20 + [1] * 40 + [2])
    scores = final_scores(torch.randn(61, 4), labels, predicted=decided, rows_per_unit=torch.tensor([1, 9, 5, 2]))
    assert scores["effective_support"] == pytest.approx([40, 20 / 9, 1, 0])
    assert scores["effective_predicted"] == pytest.approx([20, 40 / 5, 1, 0])


def drawn(logits, labels, counts, units=None):
    """The title, points and bars of each panel."""
    scorers = {"trained": scorer_of(logits, labels, units, 5000, counts)}
    figure = draw_reliability({"classes": list(map(str, range(len(counts)))), "train_counts": counts}, scorers)
    panels = [axes for axes in figure.axes if axes.get_title()]
    assert (panels[0].get_xscale(), panels[0].get_yscale()) == ("log", "log")
    return {
        axes.get_title(): (axes.lines[-1].get_xydata(), np.array(axes.collections[0].get_segments())[..., 1])
        for axes in panels
    }


@pytest.mark.parametrize(
    ("counts", "title"), [([5, 90], "class 0"), ([4, 80, 5, 90, 40, 30], "2 classes with 4 to 5 training rows")]
)
def test_the_plot_shows_that_rows_given_a_thousandth_hold_five(counts, title):
    torch.manual_seed(0)
    rare = torch.tensor(counts) < 10
    given = torch.where(rare, torch.tensor([0.0012, 0.012]).repeat(50_000)[:, None], 1 / (~rare).sum())
    given[:, ~rare] *= 1 - given[:, rare].sum(1, keepdim=True)
    true = torch.where(rare, 5 * given, given * (1 - 5 * given[:, rare].sum(1, keepdim=True)))
    labels = torch.multinomial(true, 1)[:, 0]
    points, bars = drawn(given.log(), labels, counts)[title]
    np.testing.assert_allclose(points, [[0.012, 0.06], [0.0012, 0.006]], rtol=0.15)
    hits = int(rare[labels[::2]].sum())
    np.testing.assert_allclose(bars[1], stats.binomtest(hits, 50_000 * int(rare.sum())).proportion_ci())


def test_the_plots_bars_count_units_also_where_thin_bins_are_joined():
    chances = torch.tensor([0.9] + [0.6] * 5 + [0.02] * 30).repeat(3)
    labels = torch.tensor([1, 1, 1, 1, 0, 0] + [0] * 30).repeat(3)
    logits = torch.stack([1 - chances, chances], 1).log()
    points, bars = drawn(logits, labels, [9, 1], torch.arange(108) % 36)["class 1"]
    np.testing.assert_allclose(points, [[0.65, 4 / 6], [0.02, np.nan]], rtol=1e-6)
    expected = [stats.binomtest(4, 6).proportion_ci(), (0.001, stats.binomtest(0, 30).proportion_ci().high)]
    np.testing.assert_allclose(bars, expected)
