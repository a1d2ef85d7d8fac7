PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Containers often set this, and each process that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs lint long quick test types

demo: .venv/.installed
	$(BIN)/longway demo

test: .venv/.installed-dev
	$(MAKE) --jobs=2 --no-print-directory types lint docs
	$(BIN)/pytest -q -n 2 -m "not long"

long: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 -m long

quick: lint
	$(BIN)/pytest -q -n 2 -m "not slow and not long"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: .venv/.installed-dev
	$(BIN)/mypy

docs: .venv/.installed-dev
	$(BIN)/python docs/api.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed
