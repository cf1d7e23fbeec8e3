PYTHON ?= python3
BIN := .venv/bin
# The tests that matter most: exact inference, intervals, the default model's fit, the estimator and its files.
CORE := core/test_inference methods/test_intervals methods/test_loglinear classifier/test_classifier \
	classifier/test_model_file core/test_learning core/test_model tables/test_tables tables/test_bif core/test_numerics

# Without bytecode, each process that a test starts would spend six seconds compiling its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check demo docs test test-long test-all lint

demo: .venv/demo.ready
	$(BIN)/python examples/breast_cancer.py

docs: .venv/dev.ready
	$(BIN)/python -m mkdocs build --strict

check: lint
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow and not long" $(CORE:%=tests/%.py)

test: .venv/dev.ready
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow and not long"

test-long: .venv/dev.ready
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "long and not slow"

test-all: .venv/dev.ready
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/dev.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev.ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@ .venv/demo.ready
