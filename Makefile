# Needs only make and some Python 3 with pip: pip brings uv, and uv finds or brings Python 3.13.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: install demo test lint test-wheel bench bench-render fixtures sample

install: .venv/.installed

# From outside the project, where .python-version cannot ask pyenv for a Python that it lacks.
$(UV):
	cd / && $(PYTHON) -m pip install --quiet --target "$(CURDIR)/.uv" uv

.venv/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable '.[render]' --group dev
	touch $@

demo: install
	$(BIN)/jaxinc demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The built wheel on the older Pythons, which have no bpy; 3.11 also has an older JAX.
test-wheel: | $(UV)
	rm -rf dist && $(UV) build --quiet --wheel
	$(MAKE) --jobs 2 --output-sync dist/3.11 dist/3.12

dist/3.%:
	PYENV_VERSION=$(@F) $(UV) venv --quiet --python $(@F) $@
	$(UV) pip install --quiet --python $@ dist/*.whl pytest
	$@/bin/pytest tests/test_cli.py tests/test_engine.py tests/test_streams.py \
	  tests/test_learn.py::test_models_of_format_1_open_and_go_on_learning

# PyTorch lives in an environment of its own.
benchmarks/.venv/.installed: benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing benchmarks/.venv
	$(UV) pip install --quiet --python benchmarks/.venv --requirement $<
	touch $@

bench: install benchmarks/.venv/.installed
	$(BIN)/python benchmarks/compare.py --peer benchmarks/.venv/bin/python

bench-render: install
	$(BIN)/python benchmarks/render_speed.py
	$(BIN)/python benchmarks/render_memory.py

sample: install
	$(BIN)/jaxinc render toys --out runs/sample --objects 8 --exposures 2 --frames 20 \
	  --test-frames 20 --size 128 turn_frames=8 samples=8 backgrounds=4 image_format=jpg
	cd runs/sample && ../../$(BIN)/python -m zipfile --create ../../jaxinc/demo/crib-sample.zip \
	  crib.json train_data test_data

fixtures: benchmarks/.venv/.installed
	benchmarks/.venv/bin/python tests/fixtures/record_timm.py
	benchmarks/.venv/bin/python tests/fixtures/record_torchvision.py
