PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet --system-certs
INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode --constraint constraints.txt

SWEEPS := papers papers_fb ablations baselines samplers leaderboard ultra_patterns embedding_samplers

.PHONY: run test test-all lint kernels setup constraints format docs tables pretrained gpu bench $(SWEEPS)

run: setup ## train and test on the built-in synthetic graph
	$(BIN)/python run.py

test: setup ## lint, type-check and test
	$(MAKE) --jobs 2 lint kernels
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: test ## also the launchers and the other slow tests
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kernels: setup ## compile the default model's, which each test process would otherwise do for itself
	$(BIN)/targi predict examples/facts.csv --top 1 --explain >/dev/null 2>&1

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable '.[dev,postgresql,ray,search,serve,slurm]'
	touch $@

constraints: setup ## pin every library at its latest release that the others allow
	$(UV) pip compile --upgrade --universal --all-extras --no-annotate --no-header --python-version 3.14 \
		pyproject.toml --output-file constraints.txt

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: setup ## regenerate docs/api.md from the docstrings
	$(BIN)/python docs/generate_api.py

tables: papers papers_fb ablations baselines ## the main, ablation and baseline tables of docs/papers.md

$(SWEEPS): setup ## run a sweep of multirun/, one job a core, and report it
	$(BIN)/python run.py multirun=$@ hydra/launcher=joblib
	$(BIN)/targi report outputs/$@

pretrained: setup ## rebuild the weights that ship in the package
	$(BIN)/python run.py multirun=pretrained
	cp "$$(ls -dt outputs/pretrained/*/model | head -1)"/* src/targi/models/pretrained/
	mv outputs/pretrained "outputs/pretrained-$$(date +%s)" # or the next rebuild would skip it as finished

gpu: setup ## check the GPU path against the reference, and time both
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "no CUDA device"'
	$(BIN)/pytest tests/gpu
	$(BIN)/python benchmarks/gpu.py

bench: setup ## time everything that users call
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/serving.py 1e6
