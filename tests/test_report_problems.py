import json
import shutil

import pytest
from report_sweeps import start_run, write_job, write_run, write_setting

from rs_lightning.errors import InputError
from rs_lightning.report.sweep import read_sweep


@pytest.fixture
def root(tmp_path):
    """A sweep in which the responsible head lacks seed 1."""
    write_setting(tmp_path, [0.5, 0.6], head="softmax")
    write_setting(tmp_path, [0.5])
    return tmp_path


def problems(root):
    return [str(problem) for problem in read_sweep(root).problems]


def test_a_seed_that_left_no_trace(root):
    assert problems(root) == ["missing: head=responsible: No run with seed=1."]


@pytest.mark.parametrize("with_job", [False, True])
def test_a_failed_run_is_named_once_with_its_cause(root, with_job):
    start_run(root / "lost", seed=1)
    (root / "lost" / "error.txt").write_text("Traceback:\n  line 3\nMemoryError: too large\n\n")
    if with_job:
        write_job(root, "a", "head=responsible seed=1", "failed", "lost", "other words")
    assert problems(root) == ["failed: lost: MemoryError: too large"]


def test_an_unfinished_run_is_named_once(root):
    start_run(root / "lost", seed=1)
    write_job(root, "a", "head=responsible seed=1", "interrupted", "lost/")
    assert problems(root) == ["unfinished: lost: It is still running, or was stopped."]


@pytest.mark.parametrize(
    ("status", "directory", "kind"),
    [("pending", None, "unfinished"), ("failed", None, "failed"), ("done", "gone", "missing")],
)
def test_a_job_without_a_directory_is_named_once(root, status, directory, kind):
    overrides = "experiment=mission head=responsible lr=1e-3 imbalance=null +seed=1"
    write_job(root, "a", overrides, status, directory)
    (problem,) = read_sweep(root).problems
    assert (problem.kind, problem.name) == (kind, overrides)


def test_another_settings_failure_does_not_explain_a_missing_seed(root):
    write_job(root, "a", "head=responsible imbalance=100 seed=1", "failed")
    assert [problem.kind for problem in read_sweep(root).problems] == ["failed", "missing"]


def test_jobs_that_differ_in_an_ignored_setting_are_one_run(tmp_path):
    write_run(tmp_path / "done", head="softmax")
    write_job(tmp_path, "a", "head=softmax C=1 seed=0", "pending")
    write_job(tmp_path, "b", "head=softmax C=4 seed=0", "done", "done")
    for steps in (1, 4):
        write_job(tmp_path, f"c{steps}", f"head=softmax C={steps} seed=1", "pending")
        write_job(tmp_path, f"d{steps}", f"head=softmax C={steps} seed=2", "done", "gone")
    assert [p.name for p in read_sweep(tmp_path).problems] == ["head=softmax C=1 seed=1", "head=softmax C=1 seed=2"]


def with_uniform(result, **scores):
    return json.dumps(result | {"test": result["test"] | {"uniform": result["test"]["uniform"] | scores}})


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda result: json.dumps(result)[:50], "truncated"),
        (lambda result: "[]", "no format version"),
        (lambda result: json.dumps(result | {"format": 2}), "Upgrade"),
        (lambda result: json.dumps(result | {"test": {}}), "lacks the key 'trained'"),
        (lambda result: json.dumps(result | {"config": None}), "config is not a mapping"),
        (lambda result: with_uniform(result, accuracy="high"), "accuracy cannot be 'high'"),
        (lambda result: with_uniform(result, accuracy=84), "accuracy cannot be 84"),
        (lambda result: with_uniform(result, recall=[0.5]), "recall does not hold"),
    ],
)
def test_a_damaged_result_is_named_once_and_left_out(root, damage, words):
    write_run(root / "lost", seed=1)
    path = root / "lost" / "result.json"
    path.write_text(damage(json.loads(path.read_text())))
    (problem,) = problems(root)
    assert problem.startswith("damaged: lost: result.json")
    assert words in problem
    assert read_sweep(root).run_count == 3


@pytest.mark.parametrize("text", ["{", '{"format": 1}'])
def test_a_damaged_job_record(tmp_path, text):
    write_run(tmp_path / "run")
    write_job(tmp_path, "a", "", "done", "run")
    (tmp_path / "jobs" / "a.json").write_text(text)
    assert [(p.kind, p.name) for p in read_sweep(tmp_path).problems] == [("damaged", "jobs/a.json")]


def test_other_tools_configs_are_not_runs(tmp_path):
    write_run(tmp_path / "run")
    for folder in (".", "run/.hydra", "run/logs/files", "0/.hydra", "wandb/offline-run/files"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "config.yaml").write_text("a: 1")
    assert problems(tmp_path) == []


def test_links_are_followed_once_and_copies_count_once(tmp_path):
    root = tmp_path / "sweep"
    write_run(root / "run")
    write_run(tmp_path / "elsewhere", seed=1)
    for name, target in (("linked", tmp_path / "elsewhere"), ("loop", root), ("latest", root / "run")):
        (root / name).symlink_to(target)
    write_job(root, "a", "seed=0", "done", "run")
    shutil.copytree(root / "run", root / "x")
    write_run(root / "y", 0.1)
    sweep = read_sweep(root)
    assert (sweep.run_count, sweep.problems) == (2, [])
    assert sweep.duplicates == ["x repeats latest", "y repeats latest, with other scores"]


def test_a_sweep_without_results_says_what_became_of_its_jobs(tmp_path):
    write_job(tmp_path, "a", "seed=0", "failed", error="ValueError: no data")
    with pytest.raises(InputError, match="(?s)no finished run.*seed=0: ValueError: no data"):
        read_sweep(tmp_path)
