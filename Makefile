ifeq ($(OS),Windows_NT)
$(error This Makefile does not support Windows. Use WSL, or run "pip install ." and then "rs-train")
endif

BIN := .venv/bin
# `make gpu` installs nothing, so without a PYTHON it takes whichever is at hand.
GPU_PYTHON := $(or $(PYTHON),$(if $(wildcard .venv/installed-dev),$(BIN)/python,python3))
PYTHON ?= python3
OLDEST ?= .venv-oldest
EVERYTHING := ".[dev,timm,transformers,onnx,launchers]"
ON_TWO_CORES := -q -n 2 --dist worksteal
IS_SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null

.PHONY: train test quick oldest gpu venv

# Many tests fork, which CUDA does not survive, so the GPU is left to `make gpu`.
test quick oldest: export CUDA_VISIBLE_DEVICES =

train: .venv/installed
	$(BIN)/python scripts/train.py head=responsible C=4 $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest $(ON_TWO_CORES) $(ARGS)

quick: .venv/installed-dev
	$(BIN)/pytest $(ON_TWO_CORES) -m "not slow" $(ARGS)

# Each `name>=version` of pyproject.toml becomes `name==version`, so a bound that cannot be installed fails too.
oldest:
	$(PYTHON) -m venv $(OLDEST)
	grep -oE '"[a-z][a-z0-9-]*>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --constraint $(OLDEST)/bounds.txt -e $(EVERYTHING)
	$(OLDEST)/bin/pytest $(ON_TWO_CORES) -m "not slow" $(ARGS)

gpu:
	$(GPU_PYTHON) benchmarks/gpu.py $(ARGS)

# A .venv that an unsupported Python made is of no use, so it is replaced.
venv:
	@if $(BIN)/python $(IS_SUPPORTED); then test -e $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip; \
	elif $(PYTHON) $(IS_SUPPORTED); then $(PYTHON) -m venv --clear .venv; \
	else echo "$(PYTHON) is not Python 3.11 to 3.13. Name one that is: make $(or $(MAKECMDGOALS),train) PYTHON=python3.13" >&2; exit 1; fi

.venv/installed: pyproject.toml | venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | venv
	$(BIN)/pip install --quiet -e $(EVERYTHING)
	touch $@ .venv/installed
