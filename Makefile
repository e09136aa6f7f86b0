PYTHON ?= python3
BIN := .venv/bin
# One thread in each of two test processes: the test models are too small to gain from more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: install demo test test-real test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/lr-cli fit --config configs/demo.yaml

test: install
	HF_HUB_OFFLINE=1 $(PYTEST)

test-real: install
	$(PYTEST) -m "real and not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
