PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test kernels lint protos format benchmark constraints

demo: $(VENV)/.installed
	$(BIN)/askew demo
	@echo 'To run askew yourself, first run: . $(BIN)/activate'

test: $(VENV)/.installed-dev
	$(MAKE) --jobs 2 lint kernels
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

kernels: $(VENV)/.installed-dev
	$(BIN)/python scripts/compile_kernels.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python scripts/generate_stubs.py --check

protos: $(VENV)/.installed-dev
	$(BIN)/buf format --write
	$(BIN)/python scripts/generate_stubs.py

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks

# Pins the newest versions that pyproject.toml allows.
constraints:
	folder=$$(mktemp -d) && $(PYTHON) -m venv $$folder && $$folder/bin/pip install --quiet '.[dev]' && \
	$$folder/bin/pip list --format freeze --exclude askew --exclude pip --exclude setuptools > constraints.txt && \
	rm -r $$folder

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Askew needs Python 3.11 or later. Run: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing into $(VENV). This takes a minute or two.'
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing into $(VENV), with the tools for development. This takes a few minutes.'
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.installed
