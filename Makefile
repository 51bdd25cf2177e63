PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock

# uv leaves bytecode to the first import. Without that cache, every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint bench lock

install: INSTALL += --compile-bytecode
install: .venv/.base

demo: .venv/.base
	$(BIN)/ctxgate run demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2

# mypy cannot follow setuptools' package-dir, so it is shown the packages under one directory named ctxgate.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing && ln -sfn ../.. build/typing/ctxgate
	cd build/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		$(addprefix ctxgate/,analysis evals fixtures gates harness records tasks training)

# For example: make bench ARGS="--only pairs --pairs en.jsonl pl.jsonl"
bench: .venv/.bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Moves every pin to the latest release that pyproject.toml allows, for all platforms.
lock: .venv/.uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --all-extras --no-annotate pyproject.toml -o requirements.lock

# A virtual environment of an earlier Python is replaced.
.venv/.uv: .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "ctxgate needs Python 3.15 or later: make PYTHON=python3.15")'
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv
	touch $@

.venv/.base: pyproject.toml requirements.lock .venv/.uv
	$(INSTALL) --editable . hypothesis syrupy
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml requirements.lock .venv/.uv
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/.base
