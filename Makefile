PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: run install dev servers tools lint test test-cluster test-slow soak bench

run: install ## Open JupyterLab on the quickstart
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_ARGS) examples/quickstart.ipynb

install: .venv/installed

dev: .venv/developed

# Either is one run of pip, since each run builds the two extensions.
.venv/developed: EXTRAS = [test,lint]
.venv/installed .venv/developed: pyproject.toml setup.py package-lock.json $(shell find labextension/src labextension/style vscode/src vscode/package.json etc -type f)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0 numpy
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS)'
	touch .venv/installed $@

servers: ## The servers and the browser that the test tiers need
	for script in scripts/tools/*.sh; do bash "$$script" || exit; done

tools: dev servers
	bash scripts/toolbox.sh

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint
	npm run --silent typecheck

test: dev tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(TEST_ARGS)

test-cluster: dev tools
	tests/cluster/run $(BIN)/pytest -m 'cluster and not slow' $(TEST_ARGS)

test-slow: dev tools
	$(BIN)/python -m pip install --quiet torch==2.13.0 transformers accelerate lightning tensorflow-cpu
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'slow and not cluster' $(TEST_ARGS)
	tests/cluster/run $(BIN)/pytest -m 'slow and cluster' $(TEST_ARGS)

MINUTES ?= 20
SEED ?= 1
soak: dev tools
	SOAK_MINUTES=$(MINUTES) SOAK_SEED=$(SEED) tests/cluster/run $(BIN)/pytest -s -m cluster tests/soak

bench: dev tools
	for file in benchmarks/bench_*.py; do \
		python -m "benchmarks.$$(basename "$$file" .py)" $(BENCH_ARGS) || exit; \
	done
