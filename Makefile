PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test quick

train: .venv/installed
	$(BIN)/python scripts/train.py head=responsible C=4 $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 $(ARGS)

quick: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "not slow" $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[dev,timm,transformers,onnx,launchers]"
	touch $@ .venv/installed
