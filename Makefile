PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install

.PHONY: install demo test lint pins

install: .venv/installed

.venv/installed: pyproject.toml infra/requirements.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet -c infra/requirements.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/spanmill demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# Triton stays unpinned: a CUDA build of torch brings the one that it needs.
pins:
	$(BIN)/pip freeze --exclude-editable --exclude triton | sed 's/+cpu$$//' > infra/requirements.txt
