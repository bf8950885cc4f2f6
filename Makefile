PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two test processes of one thread each are faster than one process of two.
PYTEST := OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup
QUICK := $(addprefix tests/,paper svm monitor decisions attacks inputs test_architecture.py)

.PHONY: reproduce check test lint lab site refresh benchmark

reproduce: $(INSTALLED)
	$(BIN)/latentbn reproduce $(ARGS)

check: lint
	$(PYTEST) $(QUICK) -m "not slow" $(ARGS)

test: lint site
	$(PYTEST) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks $(ARGS)

site: $(INSTALLED)
	$(BIN)/python site/make.py $(SITE_ARGS)

refresh: $(INSTALLED)
	$(BIN)/latentbn reproduce --profile paper --refresh $(ARGS)
	-cp output/paper/02_bn_construction/figure_01.png output/paper/04_sensitivity/table_1.png docs/

benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint data/constraints.txt --editable ".[benchmark,torch]"
	$(BIN)/python benchmarks/run.py $(ARGS)

$(INSTALLED): pyproject.toml data/constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit(f"Python 3.11 to 3.14 is needed, not {sys.version.split()[0]}. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint data/constraints.txt --editable ".[dev]"
	touch $@
