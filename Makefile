PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint wheel-check hosts-check gpu-check

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/aso-ray run demo

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile \
		--ignore=tests/hosts/test_across_hosts.py

wheel-check: install
	.ci/wheel $(BIN)/python

hosts-check: install
	$(BIN)/python -m pytest -m hosts tests/hosts

gpu-check: install
	$(BIN)/python -m pytest -m gpu tests/gpu
	$(BIN)/python -m benchmarks.gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
