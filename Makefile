PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= .venv-oldest
# One thread in each of two test processes: the test models are too small to gain from more.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: install demo test test-real test-slow test-oldest lint gpu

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

# Everything that needs a GPU. With DATA=FOLDER, which holds movies.tar.gz, nothing is downloaded but BERT-base.
gpu: install
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch sees no CUDA device.')"
	$(BIN)/pytest -q -m gpu
	$(BIN)/python benchmarks/backbones.py --device cuda --precision bf16 --encoder google-bert/bert-base-uncased \
		--download $(if $(DATA),--data $(DATA))
	$(BIN)/lr-cli compare --config results_movies_gpu $(if $(DATA),--data.source $(DATA)/movies.tar.gz)

# In an environment of its own, where each ">=" of pyproject.toml is read as "==".
test-oldest: BIN := $(OLDEST)/bin
test-oldest:
	test -x $(BIN)/uv || { $(PYTHON) -m venv $(OLDEST) && $(BIN)/python -m pip install --quiet uv; }
	sed -n 's/^    "\([^"]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(OLDEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement $(OLDEST)/floors.txt --editable ".[dev]"
	HF_HUB_OFFLINE=1 NUMBA_CACHE_DIR=$(abspath $(OLDEST))/numba $(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
