"""Hydra's Optuna sweeper."""

import pytest
import yaml
from commanding import result, train

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
pytestmark = pytest.mark.slow

SEARCH = ["-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1", "epochs=1"]


@pytest.mark.parametrize(
    ("overrides", "prior", "score", "choose"),
    [
        (["monitor=null"], "uniform", "balanced_accuracy", max),
        (["monitor=val/trained/nll"], "trained", "nll", min),
        (["monitor=val/trained/nll", "objective=val/trained/pr_auc"], "trained", "pr_auc", max),
    ],
)
def test_a_search_finds_the_best_validation_score_past_a_failure(overrides, prior, score, choose, tmp_path, capsys):
    train(tmp_path, *SEARCH, "lr=0.00001,-1.0,0.05", *overrides)
    results = [result(path.parent) for path in tmp_path.glob("*/result.json")]
    scores = {outcome["config"]["lr"]: outcome["val"][prior][score] for outcome in results}
    assert len(set(scores.values())) == 2
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    assert (float(best["best_params"]["lr"]), best["best_value"]) == (0.05, choose(scores.values()))
    shown = capsys.readouterr()
    assert shown.out.endswith(f"The best trial has val/{prior}/{score} {best['best_value']:.4f}: lr=0.05\n")
    assert "1 failed" in shown.err


@pytest.mark.parametrize(
    ("overrides", "message", "trained"),
    [
        (["lr=-1.0,-2.0"], "No trial gave a value", 0),
        (["lr=0.1,0.2", "hydra.sweeper.direction=minimize"], "must maximize val/uniform/balanced_accuracy", 0),
        (["lr=0.1,0.2", "objective=val/trained/nll,val/trained/accuracy"], "one objective", 0),
        (["lr=0.1,0.2", "objective=val/trained/prauc"], "Did you mean 'val/trained/pr_auc'", 1),
    ],
)
def test_a_search_without_an_answer_says_why(overrides, message, trained, tmp_path):
    with pytest.raises(SystemExit, match=message) as stopped:
        train(tmp_path, *SEARCH, *overrides)
    assert "Traceback" not in stopped.value.code
    assert len(list(tmp_path.glob("*/result.json"))) == trained


def test_the_objective_is_no_part_of_a_run(tmp_path, capsys):
    train(tmp_path)
    train(tmp_path, "objective=val/trained/nll")
    assert "already finished" in capsys.readouterr().out


def test_a_search_goes_on_from_its_stored_study(tmp_path, capsys):
    stored = ["hydra.sweeper.study_name=rates", f"hydra.sweeper.storage=sqlite:///{tmp_path}/study.db"]
    for trials in (2, 1):
        train(tmp_path, *SEARCH, *stored, "lr=0.00001,-1.0,0.05", f"hydra.sweeper.n_trials={trials}")
    assert sorted(result(path.parent)["config"]["lr"] for path in tmp_path.glob("*/result.json")) == [0.00001, 0.05]
    assert capsys.readouterr().out.endswith(": lr=0.05\n")
