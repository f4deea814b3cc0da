PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
BIN := .venv/bin

.PHONY: demo test quick lint reference soak lowest gpu-check

demo: .venv/installed
	$(BIN)/lit-loaders train

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

quick: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

reference: .venv/installed-dev
	$(BIN)/python scripts/write_reference.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

soak: .venv/installed-dev
	LIT_LOADERS_SOAK_FAULTS=500 $(BIN)/python -m pytest -s tests/pool/test_soak.py

lowest: .venv/installed-dev
	$(BIN)/python scripts/lowest_versions.py $(OLDEST_PYTHON) .venv/lowest

# DATA is a folder of JPEG photos. Without it, the benchmark draws its own.
gpu-check: .venv/installed-dev
	$(BIN)/python -m pytest tests/loading/test_cuda.py
	$(BIN)/python -m benchmarks.gpu $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed
