# Needs only make and some Python 3 with pip: pip brings uv, and uv finds or brings the Pythons.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
# tests/conftest.py groups and orders the files.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
PYTEST_OPTIMISED = JAXINC_TEST_OPTIMISE=1 $(PYTEST) $(shell grep -l mark.numerics tests/test_*.py)
# bpy is built for Python 3.13 alone, so it has an environment of its own within .venv.
ON_BPY_PYTHON := PYENV_VERSION=3.13 $(UV)
# uv ships no bytecode, and without any each process spends seconds on parsing JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test stress lint test-wheel installed-wheel installed-git bench bench-growth bench-render docs fixtures sample

install: .venv/.installed

# From outside the project, where .python-version cannot ask pyenv for a Python that it lacks.
$(UV):
	cd / && $(PYTHON) -m pip install --quiet --target "$(CURDIR)/.uv" uv

.venv/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable . --group dev
	$(ON_BPY_PYTHON) venv --quiet --allow-existing --python 3.13 .venv/bpy
	$(UV) pip compile --quiet --python .venv/bpy --extra render --no-deps pyproject.toml \
	  | sed -n '/^bpy/p' | $(UV) pip install --quiet --python .venv/bpy --requirement -
	$(BIN)/python -c 'import jaxinc.api.learning, jaxinc.api.running, jaxinc.api.using, jaxinc.cli'
	touch $@

demo: install
	$(BIN)/jaxinc demo

test: install
	$(PYTEST)
	$(PYTEST_OPTIMISED) -m 'numerics and not slow'

stress: install | $(UV)
	JAXINC_TEST_KILLS=50 $(BIN)/pytest tests/test_crashes.py
	$(PYTEST) -m 'slow and not numerics'
	$(PYTEST_OPTIMISED) -m 'slow and numerics'
	tests/installed.sh $(UV) wheel 3.13 whole
	$(MAKE) installed-git

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# As users install it, on each Python.
test-wheel: | $(UV)
	$(MAKE) --jobs 2 --output-sync installed-wheel installed-git

installed-wheel: | $(UV)
	tests/installed.sh $(UV) wheel 3.13

installed-git: | $(UV)
	tests/installed.sh $(UV) git 3.14

# PyTorch lives in an environment of its own.
benchmarks/.venv/.installed: benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing benchmarks/.venv
	$(UV) pip install --quiet --python benchmarks/.venv --requirement $<
	touch $@

bench: install benchmarks/.venv/.installed
	$(BIN)/python benchmarks/compare.py --peer benchmarks/.venv/bin/python

bench-growth: install
	$(BIN)/python benchmarks/growth.py

bench-render: install
	$(ON_BPY_PYTHON) run --no-project --python 3.13 --with-editable '.[render]' benchmarks/render_speed.py
	$(BIN)/python benchmarks/render_memory.py

docs: install
	$(BIN)/python docs/settings_tables.py

sample: install
	$(BIN)/jaxinc render toys --out runs/sample --objects 8 --exposures 2 --frames 20 \
	  --test-frames 20 --size 128 turn_frames=8 samples=8 backgrounds=4 image_format=jpg
	cd runs/sample && ../../$(BIN)/python -m zipfile --create ../../jaxinc/demo/crib-sample.zip \
	  crib.json train_data test_data

fixtures: benchmarks/.venv/.installed
	benchmarks/.venv/bin/python tests/fixtures/record_timm.py
	benchmarks/.venv/bin/python tests/fixtures/record_torchvision.py
