"""The examples, the docs' Python snippets and the docstrings run, and the docs' links lead somewhere."""

import doctest
import importlib
import re
import runpy
import shutil

import pytest
import yaml
from commanding import ROOT, finish, start, torchrun
from own_runs import claims

from rs_lightning.commands.train import main
from rs_lightning.config import CONF
from rs_lightning.config.identity import flatten

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_SNIPPETS = [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")]
WITH_DOCTESTS = [path for path in sorted((ROOT / "rs_lightning").rglob("*.py")) if b">>> " in path.read_bytes()]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["plain_pytorch", "segmentation", "custom_head"])
def test_examples_gain_rare_class_recall(name):
    recall = runpy.run_path(ROOT / f"examples/{name}.py")["recall"]
    assert recall["uniform"] > max(0.7, recall["trained"] + 0.1)


def test_the_lightning_example(tmp_path):
    assert runpy.run_path(ROOT / "examples/lightning_module.py")["recall"] > 0.7
    assert list(tmp_path.rglob("prior_head.png"))


@pytest.mark.slow
def test_the_distributed_example():
    launcher = torchrun("--start-method=fork", "--run-path", ROOT / "examples/distributed.py")
    output = finish(start(None, launcher=launcher))
    assert float(re.search(r"all ranks: (.*)", output)[1]) == pytest.approx(0.1, abs=0.04)


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    table = claims(400, 0).replace({"outcome": {"NA": "paid", "-1": "denied", "=A1": "fraud"}})
    table.to_csv(folder / "claims.csv", index=False)
    table.drop(columns="outcome").to_csv(folder / "new_claims.csv", index=False)
    data = ["data=table", f"data.path={folder / 'claims.csv'}", "data.label=outcome", "epochs=2", "plots=false"]
    main(["-m", *data, "head=softmax,responsible", f"hydra.sweep.dir={folder / 'sweep'}"])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_SNIPPETS, ids=lambda page: page.name)
def test_snippets_run(page, request, tmp_path):
    """A page's blocks share a namespace. After `<!-- needs: run -->` they may use a finished run and its files."""
    text, names = page.read_text(encoding="utf-8"), {}
    if "<!-- needs: run -->" in text:
        shutil.copytree(request.getfixturevalue("users_files"), tmp_path, dirs_exist_ok=True)
        names = {"SWEEP_DIR": "sweep", "RUN_DIR": str(next(tmp_path.glob("sweep/responsible-*")))}
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(blocks) == text.count("```python")
    for block in blocks:
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("path", WITH_DOCTESTS, ids=lambda path: path.name)
def test_docstring_examples(path):
    outcome = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert outcome.attempted > outcome.failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_reference_names_every_shared_setting_and_export():
    import rs_lightning

    settings = {key for key in flatten(yaml.safe_load((CONF / "config.yaml").read_text())) if "hydra" not in key}
    config, api = ((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("config", "python"))
    assert [key for key in settings - {"defaults"} if not re.search(f"`{key}[`=]", config)] == []
    assert [name for name in rs_lightning.__all__ if name not in api or not getattr(rs_lightning, name)] == []
