PYTHON ?= python3
OLD_PYTHON ?= python3.9
CARLA_PYTHON ?= python3.8
BIN := .venv/bin
# What the scorer needs, without torch and SUMO, beside the NumPy of a NAVSIM environment.
OLD_PACKAGES := numpy==1.23.4 numba msgspec scipy shapely psutil pyproj pyyaml pillow matplotlib filelock tqdm typer pytest hypothesis
# The lower bounds of pyproject.toml, which are also what a NAVSIM environment has.
OLD_TORCH := torch==2.0.1 torchvision==0.15.2 pytorch-lightning==2.2.1 timm==1.0.3 tensorboardX
SCORER_TESTS := tests/parity tests/scene tests/pdm tests/formats tests/prepare tests/evaluation/test_results.py \
	tests/evaluation/test_plans.py

.PHONY: demo test test-old

demo: .venv/installed
	$(BIN)/w4s demo --out out/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest tests/training/test_fake_gpu.py
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-old: .venv-old/installed
	.venv-old/bin/python -m compileall -q src
	.venv-old/bin/python -m pytest $(SCORER_TESTS)
	.venv-old/bin/python -m pip install --quiet --prefer-binary numpy==1.23.4 $(OLD_TORCH)
	.venv-old/bin/python -m pytest tests/doctor tests/training/test_lower_bounds.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv-old/installed: pyproject.toml Makefile
	$(OLD_PYTHON) -m venv .venv-old
	# The pip that comes with Python 3.9 backtracks for ever over Lightning's requirements.
	.venv-old/bin/python -m pip install --quiet --upgrade pip
	.venv-old/bin/python -m pip install --quiet --prefer-binary $(OLD_PACKAGES)
	.venv-old/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

# With this environment in place, `make test` also runs the CARLA agent on the leaderboard's Python.
.venv-carla/installed:
	$(CARLA_PYTHON) -m venv .venv-carla
	.venv-carla/bin/python -m pip install --quiet carla==0.9.15 numpy
	touch $@
