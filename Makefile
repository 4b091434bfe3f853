ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
# Most installed modules are never imported, so Python compiles and caches each one on first import.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
# The workers occupy every core, so BLAS and PyTorch get one thread in each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 \
	--dist loadgroup --no-loadscope-reorder

.PHONY: demo test pytest coverage lint docs bench

demo: .venv/installed
	$(BIN)/connectra demo -o demo --overwrite

test: lint docs pytest

pytest: .venv/installed-dev
	$(PYTEST)

coverage: .venv/installed-dev
	$(PYTEST) --cov

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) --editable ".[$*]"
	touch $@ .venv/installed
