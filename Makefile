PYTHON ?= python3
OLD_PYTHON ?= python3.9
CARLA_PYTHON ?= python3.8
BIN := .venv/bin
# What the scorer needs, without torch and SUMO, beside the NumPy of a NAVSIM environment.
OLD_PACKAGES := numpy==1.23.4 numba scipy shapely psutil pyproj pyyaml pillow matplotlib filelock tqdm typer pytest hypothesis
SCORER_TESTS := tests/parity tests/scene tests/pdm tests/readers tests/prepare tests/evaluation/test_results.py \
	tests/evaluation/test_plans.py

.PHONY: demo test test-old

demo: .venv/installed
	$(BIN)/w4s demo --out out/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-old: .venv-old/installed
	.venv-old/bin/python -m compileall -q src
	.venv-old/bin/python -m pytest $(SCORER_TESTS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv-old/installed: pyproject.toml Makefile
	$(OLD_PYTHON) -m venv .venv-old
	.venv-old/bin/python -m pip install --quiet --prefer-binary $(OLD_PACKAGES)
	.venv-old/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

# With this environment in place, `make test` also runs the CARLA agent on the leaderboard's Python.
.venv-carla/installed:
	$(CARLA_PYTHON) -m venv .venv-carla
	.venv-carla/bin/python -m pip install --quiet carla==0.9.15 numpy
	touch $@
