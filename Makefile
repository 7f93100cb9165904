# Needs only make and some Python 3 with pip: pip brings uv, and uv finds or brings Python 3.13.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
DATA ?= tfds:cifar100
OUT ?= runs/demo

.PHONY: install demo test lint bench fixtures

install: .venv/.installed

$(UV):
	$(PYTHON) -m pip install --quiet --target .uv uv

.venv/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable '.[tfds]' --group dev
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

# PyTorch lives in an environment of its own.
benchmarks/.venv/.installed: benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing benchmarks/.venv
	$(UV) pip install --quiet --python benchmarks/.venv --requirement $<
	touch $@

bench: install benchmarks/.venv/.installed
	$(BIN)/python benchmarks/compare.py --peer benchmarks/.venv/bin/python

fixtures: benchmarks/.venv/.installed
	benchmarks/.venv/bin/python tests/fixtures/record_timm.py
