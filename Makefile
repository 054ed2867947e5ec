# Override the interpreter with `make install PYTHON=...`.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(shell python$(PYTHON_VERSION) --version 2>/dev/null),python$(PYTHON_VERSION),python3)
BIN = .venv/bin

.PHONY: install demo test gpu-check

install: .venv/installed

.venv/installed: setup.cfg setup.py .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))' || { \
	  echo "dgl_infomax needs Python 3.12 or later. Get one with 'uv python install $(PYTHON_VERSION)',"; \
	  echo "then run: make install PYTHON=/path/to/python$(PYTHON_VERSION)"; exit 1; }
	@# An environment of another Python version cannot be upgraded in place.
	$(PYTHON) -m venv $$([ "$$($(BIN)/python --version 2>&1)" = "$$($(PYTHON) --version)" ] || echo --clear) .venv
	$(BIN)/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/dgl-infomax embed synthetic:small --out demo --overwrite --no-evaluate
	$(BIN)/dgl-infomax evaluate demo --baselines

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

# This uses the active environment, whose torch matches the GPU's driver, and installs nothing.
gpu-check:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(if $(shell command -v python),python,python3) scripts/gpu_check.py
