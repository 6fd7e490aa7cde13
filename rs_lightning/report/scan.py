"""Finding a sweep's runs on disk, and naming those that gave no result."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rs_lightning.config.identity import flatten
from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.report.results import Run, comparable_settings, read_run
from rs_lightning.stored.records import Record, read_record, record_paths

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Problem:
    """A run that the report could not use."""

    kind: str
    name: str
    detail: str
    settings: dict[str, Any] = field(default_factory=dict)  # as much as is known of them

    def __str__(self) -> str:
        return printable(f"{self.kind}: {self.name}: {self.detail}")


def scan(root: Path) -> tuple[list[Run], list[Problem]]:
    runs: list[Run] = []
    problems: dict[str, Problem] = {}

    def unreadable(error: OSError) -> None:
        name = _name(Path(error.filename), root)
        problems[name] = Problem("damaged", name, f"Cannot open the folder: {error.strerror}.")

    for directory, files in _run_directories(root, unreadable):
        name = _name(directory, root)
        if "result.json" in files:
            try:
                runs.append(read_run(directory / "result.json", name))
                continue
            except InputError as error:
                kind, detail = "damaged", str(error).replace(str(directory / "result.json"), "result.json")
        elif "error.txt" in files:
            kind, detail = "failed", _last_line(_read_text(directory / "error.txt"))
        else:
            kind, detail = "unfinished", "It is still running, or was stopped."
        problems[name] = Problem(kind, name, detail, _saved_settings(directory / "config.yaml"))
    if runs and "." in problems and problems["."].kind == "unfinished":
        del problems["."]  # a config.yaml beside the runs is the user's own
    _add_jobs(root, problems)
    return runs, list(problems.values())


def _run_directories(root: Path, on_error: Callable[[OSError], None]) -> Iterator[tuple[Path, list[str]]]:
    visited = set()
    # Hydra and wandb keep a config.yaml of their own, so below a run or a tool's folder only a result marks a run.
    results_only = set()
    for folder, children, files in os.walk(root, onerror=on_error, followlinks=True):
        directory = Path(folder)
        status = directory.stat()
        if (status.st_dev, status.st_ino) in visited:
            children.clear()
            continue
        visited.add((status.st_dev, status.st_ino))
        children.sort()
        in_tool = directory != root and (directory.name.startswith(".") or directory.name == "wandb")
        inside = in_tool or directory.parent in results_only
        is_run = "result.json" in files or ("config.yaml" in files and not inside)
        if is_run:
            yield directory, files
        if inside or (is_run and directory != root):
            results_only.add(directory)


def _add_jobs(root: Path, problems: dict[str, Problem]) -> None:
    """Add what only the job records know. A directory's own files are the better witness where it has any."""
    jobs = {}
    for path in record_paths(root):
        name = _name(path, root)
        try:
            jobs[name] = read_record(path)
        except InputError as damage:
            problems[name] = Problem("damaged", name, str(damage).replace(str(path), "The job record"))
    # Jobs that differ only in a setting that their head ignores are one run, whichever of them has the directory.
    seen: set[object] = {_identity(job) for job in jobs.values() if job.directory}
    for name, job in jobs.items():
        if job.directory and job.directory in problems:
            problem = problems[job.directory]
            problem.settings = problem.settings or parse_overrides(job.overrides)
            if problem.kind == "unfinished" and job.status == "failed":
                problem.kind, problem.detail = "failed", _last_line(job.error or "")
            continue
        finished = job.directory and (root / job.directory / "result.json").exists()
        if finished or (job.directory or _identity(job)) in seen:
            continue
        seen.add(job.directory or _identity(job))
        if job.status == "failed":
            kind, detail = "failed", _last_line(job.error or "")
        elif job.status == "done":
            kind, detail = "missing", f"The job finished, but its result in {job.directory or 'the sweep'} is gone."
        else:
            kind, detail = "unfinished", f"The job is {job.status}."
        problems[name] = Problem(kind, " ".join(job.overrides) or name, detail, parse_overrides(job.overrides))


def _identity(job: Record) -> frozenset[tuple[str, Any]]:
    return frozenset(comparable_settings(parse_overrides(job.overrides)).items())


def parse_overrides(overrides: list[str]) -> dict[str, Any]:
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return {key: _parse_value(text) for key, _, text in pairs}


def _parse_value(text: str) -> Any:
    try:
        return float(text)  # YAML would read 1e-3 as text
    except ValueError:
        pass
    try:
        return yaml.load(text, _LOADER)
    except (yaml.YAMLError, ValueError):
        return text


def _saved_settings(path: Path) -> dict[str, Any]:
    try:
        config = yaml.load(_read_text(path), _LOADER)
    except (yaml.YAMLError, ValueError):
        return {}
    return flatten(config) if isinstance(config, dict) else {}


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _last_line(traceback: str) -> str:
    lines = traceback.strip().splitlines()
    return lines[-1].strip()[:500] if lines else "No cause was recorded."


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()
