"""Adapt a scikit-learn model to a class mix that it was not trained on, at once and as a stream."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from rs_lightning import LabelShift, PriorTracker

rng = np.random.default_rng(0)
NAMES = np.array(["cold", "flu", "healthy"])
SYMPTOMS = np.array([[1.5, 0.0], [1.5, 1.5], [0.0, 0.0]])
SUMMER, WINTER = [0.15, 0.05, 0.8], [0.3, 0.5, 0.2]


def patients(count, mix):
    kinds = rng.choice(3, count, p=mix)
    return SYMPTOMS[kinds] + rng.normal(size=(count, 2)), NAMES[kinds]


x_train, y_train = patients(5000, SUMMER)
x_val, y_val = patients(2000, SUMMER)
x_new, y_new = patients(3000, WINTER)  # y_new only scores the result
model = LogisticRegression().fit(x_train, y_train)

shift = LabelShift.fit(model.predict_proba(x_val), y_val, classes=model.classes_)
print(shift.estimate(model.predict_proba(x_new)))
adapted = shift.predict(model.predict_proba(x_new))
print(f"Accuracy: {model.score(x_new, y_new):.1%} as trained, {np.mean(adapted == y_new):.1%} adapted\n")

tracker = PriorTracker(shift)
for season, mix in [("summer", SUMMER), ("winter", WINTER), ("summer", SUMMER)]:
    for _ in range(10):
        tracker.update(model.predict_proba(patients(100, mix)[0]))
    print(f"Tracked mix at the end of {season}: {tracker.prior.round(2)}, truly {mix}")
