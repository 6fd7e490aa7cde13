"""The walk-through's commands, as they stand on its page."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rs_lightning.commands import predict, train

PAGE = Path(__file__).parents[1] / "docs/walk-through.md"
COMMANDS = {"rs-train": train.main, "rs-predict": predict.main}


def claims(count):
    stream = np.random.default_rng(0)
    fraud = stream.random(count) < 0.06
    columns = {
        "Make": stream.choice(["Honda", "Mazda", "Ford"], count),
        "Age": stream.normal(45 - 14 * fraud, 9).round(),
        "Fault": np.where(stream.random(count) < 0.5 + 0.45 * fraud, "Policy Holder", "Third Party"),
        "Year": np.sort(stream.choice([1994, 1995, 1996], count, p=[0.4, 0.33, 0.27])),
    }
    return pd.DataFrame(columns).assign(label=fraud.astype(int))


@pytest.mark.slow
def test_from_the_file_to_a_review_list_and_a_cut(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = claims(6000)
    table.to_csv("claims.csv", index=False)
    new = table[table.Year == 1996].reset_index()
    new.to_csv("new_claims.csv", index=False)
    for line in re.findall(r"^```bash\n(.*?)\n```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE):
        name, *arguments = shlex.split(line)
        capsys.readouterr()
        COMMANDS[name](arguments)
    printed = capsys.readouterr().out

    review, flagged = pd.read_csv("review.csv"), pd.read_csv("flagged.csv")
    assert review.prediction.sum() == 50
    assert new.label[review.prediction == 1].mean() > 4 * new.label.mean()
    recall = flagged.prediction[new.label == 1].mean()
    low, high = map(float, re.search(r"recall .*\((.*)% to (.*)%\)", printed).groups())
    assert low < 100 * recall < high < low + 30
    assert f"{recall:.3f}" in printed.partition("decided")[2]
