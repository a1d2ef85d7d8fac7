PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
LOWEST := .venv-lowest
# Containers often set this, and each process that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs lint long lowest quick test types venv

demo: .venv/.installed
	$(BIN)/longway demo

test: .venv/.installed-dev
	$(MAKE) --jobs=2 --no-print-directory types lint docs
	$(BIN)/pytest -q -n 2 -m "not long"

long: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 -m long

quick: lint
	$(BIN)/pytest -q -n 2 -m "not slow and not long"

# Old releases call what their own dependencies have since deprecated, which is no error of ours.
lowest:
	@sh .ci/venv "$(PYTHON)" $(LOWEST)
	$(LOWEST)/bin/python tests/lowest.py > $(LOWEST)/requirements.txt
	$(LOWEST)/bin/python -m pip install --requirement $(LOWEST)/requirements.txt --editable .
	$(LOWEST)/bin/pytest -q -n 2 -m "not long" -W ignore::DeprecationWarning -W ignore::FutureWarning

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: .venv/.installed-dev
	$(BIN)/mypy

docs: .venv/.installed-dev
	$(BIN)/python docs/api.py

venv:
	@sh .ci/venv "$(PYTHON)" .venv

define announce
@if [ "$$(uname)" = Linux ] && [ ! -e $(BIN)/torchrun ] && [ -z "$$PIP_EXTRA_INDEX_URL" ]; then \
	echo "On Linux, PyPI's torch comes with several GB of CUDA libraries. For the CPU build, stop and run:"; \
	echo "    PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu make $(MAKECMDGOALS)"; \
fi
endef

.venv/.installed: pyproject.toml constraints.txt | venv
	$(announce)
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | venv
	$(announce)
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.installed
