PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: reproduce test lint lab refresh

reproduce: $(INSTALLED)
	$(BIN)/latentbn reproduce $(ARGS)

# Two test processes of one thread each are faster than one process of two.
test: lint
	OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

refresh: $(INSTALLED)
	$(BIN)/latentbn reproduce --profile paper --refresh $(ARGS)
	-cp output/paper/02_bn_construction/figure_01.png docs/

$(INSTALLED): pyproject.toml data/constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint data/constraints.txt --editable ".[dev]"
	touch $@
