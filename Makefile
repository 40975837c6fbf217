PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The pin is for these environments only; the package accepts later releases.
TORCH := torch==2.13.0
PYTEST := -m pytest -q -n auto --maxprocesses 8

.PHONY: demo test test-slow test-oldest lint doc wheel bench gpu-check

demo: $(VENV)/.installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

test-slow: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) tests --slow -m slow

test-oldest: .venv-oldest/.installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/python $(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: $(VENV)/.installed-dev
	$(BIN)/sphinx-build -q -W --keep-going doc doc/_build

wheel: $(VENV)/.installed-dev
	$(BIN)/python .ci/check_wheel.py

# For example: make bench ARGS="--quick", or ARGS="network_speed".
bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# This installs nothing: PYTHON needs a CUDA build of torch, and the other dependencies.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile $(TORCH) -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q --no-compile $(TORCH) -e ".[dev]"
	touch $@

.venv-oldest/.installed: pyproject.toml .ci/oldest.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $(TORCH) -c .ci/oldest.txt -e ".[test]"
	touch $@

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $(TORCH) -r benchmarks/requirements.txt -e .
	touch $@
