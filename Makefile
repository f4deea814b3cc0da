PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
FUZZ_SECONDS ?= 1200
BIN := .venv/bin
GPU_PYTHON ?= $(if $(wildcard .venv/installed-dev),$(BIN)/python,$(PYTHON))
WINE_FOLDER ?= .venv/wine
WINE_PYTHON := PATH="$(CURDIR)/$(BIN):$$PATH" bash scripts/windows_check.sh $(WINE_FOLDER)
KERNEL := $(wildcard lit_loaders/kernel/*.[ch])

.PHONY: demo test quick lint reference pictures soak lowest gpu-check kernel fuzz arm-check windows-check

demo: .venv/installed
	$(BIN)/lit-loaders train

test: kernel
	$(BIN)/python -m pytest -n 2 --dist worksteal

quick: kernel
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" --first-case

reference: .venv/installed-dev
	$(BIN)/python scripts/write_reference.py

# It downloads a pretrained ResNet-18 from the Hugging Face Hub.
pictures: kernel
	$(BIN)/python scripts/tutorial_pictures.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNEL) tests/kernel/*.c

soak: kernel
	LIT_LOADERS_SOAK=1 $(BIN)/python -m pytest -s -m soak

lowest: .venv/installed-dev
	$(BIN)/python scripts/lowest_versions.py $(OLDEST_PYTHON) .venv/lowest

kernel: .venv/kernel-built

# These two need clang with its sanitizers, and qemu-user.
fuzz: kernel
	$(BIN)/python -m scripts.fuzz $(FUZZ_SECONDS)

arm-check: kernel
	LIT_LOADERS_TEST_ARM=1 $(BIN)/python -m pytest tests/kernel/test_builds.py -k aarch64

# DATA is a folder of JPEG photos. Without it, the benchmark draws its own. This installs nothing, so that it works
# offline, and goes on without the kernel if there is no compiler.
gpu-check:
	-$(GPU_PYTHON) lit_loaders/kernel/build.py
	$(GPU_PYTHON) -m pytest tests/loading/test_cuda.py
	$(GPU_PYTHON) -m benchmarks.gpu $(DATA)

# It needs wine and micromamba.
windows-check: .venv/installed-dev
	$(WINE_PYTHON) -m lit_loaders train hydra.run.dir=outputs/wine trainer.max_epochs=1
	$(WINE_PYTHON) -m pytest -n 2 --dist worksteal -m "not slow" --first-case --few-processes

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed

.venv/kernel-built: $(KERNEL) lit_loaders/kernel/build.py .venv/installed-dev
	$(BIN)/python lit_loaders/kernel/build.py
	touch $@
