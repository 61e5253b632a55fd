PYTHON ?= python3
BIN := .venv/bin
# The workers keep every core busy, so Polars' threads would only wait for each other.
PYTEST := POLARS_MAX_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

CORE_PACKAGES := table contract rules pricing deduplication anomalies validation review profiling reports

.PHONY: run test test-core lint bench

run: .venv/installed
	$(BIN)/kiosko-dq app

test: .venv/installed-dev
	$(BIN)/python -m compileall -q kiosko_dq
	$(PYTEST)

test-core: .venv/installed-dev
	$(PYTEST) $(addprefix tests/,$(CORE_PACKAGES))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-dev: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/installed
