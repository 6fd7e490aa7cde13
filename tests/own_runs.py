"""Short runs on small files, for the tests of data sources and prediction."""

import json

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from rs_lightning.commands.train import main

QUICK = ["plots=false", "epochs=2", "data.workers=0", "trainer.accelerator=cpu", "trainer.enable_progress_bar=false"]


def train(directory, *overrides):
    main([*QUICK, *overrides, f"hydra.run.dir={directory}"])
    return json.loads((directory / "result.json").read_text(encoding="utf-8"))


def claims(count, seed, shares=(0.7, 0.2, 0.1)):
    """The class names are ones that tools tend to mangle."""
    stream = np.random.default_rng(seed)
    kind = stream.choice(3, count, p=shares)
    amount = np.where(stream.random(count) < 0.05, np.nan, 100 + 25 * kind + stream.normal(0, 10, count))
    region = np.array(["north", "NA", "süd"])[(kind + (stream.random(count) < 0.4)) % 3]
    return pd.DataFrame({"amount": amount.round(2), "region": region, "outcome": np.array(["NA", "-1", "=A1"])[kind]})


def assert_reproduces(result, predictor, inputs, labels):
    for prior in ("trained", "uniform"):
        found = confusion_matrix(
            list(labels), predictor.predict(inputs, prior=prior).tolist(), labels=result["classes"]
        )
        assert found.tolist() == result["test"][prior]["confusion"]
        columns = [result["classes"].index(label) for label in labels]
        given = predictor.predict_proba(inputs, prior=prior)[np.arange(len(columns)), columns]
        np.testing.assert_allclose(-np.log(given).mean(), result["test"][prior]["nll"], rtol=1e-4)
