# Needs only make and some Python 3 with pip: pip brings uv, and uv finds or brings Python 3.13.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
DATA ?= tfds:cifar100
OUT ?= runs/demo

.PHONY: install demo test lint test-wheel bench fixtures

install: .venv/.installed

# From outside the project, where .python-version cannot ask pyenv for a Python that it lacks.
$(UV):
	cd / && $(PYTHON) -m pip install --quiet --target "$(CURDIR)/.uv" uv

.venv/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable '.[tfds,render]' --group dev
	touch $@

# DATA and OUT reach the shell as variables, so any path is safe. Run it again to resume.
demo: export DATA := $(value DATA)
demo: export OUT := $(value OUT)
demo: install
	for method in lwf icarl-nd e2eil-d; do \
	  $(BIN)/jaxinc run small/cifar20 --data "$$DATA" --out "$$OUT/$$method" --method $$method \
	    stream.classes=5 || exit; \
	done

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The built wheel, without TensorFlow, on the older Pythons and the older JAX that comes with them.
test-wheel: | $(UV)
	rm -rf dist && $(UV) build --quiet --wheel
	for version in 3.11 3.12; do \
	  PYENV_VERSION=$$version $(UV) venv --quiet --python $$version dist/$$version && \
	  $(UV) pip install --quiet --python dist/$$version dist/*.whl pytest && \
	  dist/$$version/bin/pytest tests/test_cli.py tests/test_engine.py tests/test_streams.py \
	    tests/test_learn.py::test_models_of_format_1_open_and_go_on_learning || exit; \
	done

# PyTorch lives in an environment of its own.
benchmarks/.venv/.installed: benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing benchmarks/.venv
	$(UV) pip install --quiet --python benchmarks/.venv --requirement $<
	touch $@

bench: install benchmarks/.venv/.installed
	$(BIN)/python benchmarks/compare.py --peer benchmarks/.venv/bin/python

fixtures: benchmarks/.venv/.installed
	benchmarks/.venv/bin/python tests/fixtures/record_timm.py
