name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
        include:
          - python: "3.12"
            extras: torch transformers
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: data/constraints.txt
      - if: matrix.extras
        run: make .venv/.installed && .venv/bin/python -m pip install ${{ matrix.extras }}
      # Tests that need the full data sets skip, and without the extras so do those for PyTorch.
      - run: make test

  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: data/constraints.txt
      # Each step fails if a recorded result has drifted. For a variant, add its -p and --expected.
      - run: make reproduce ARGS="--verify"
      - run: make reproduce ARGS="--verify --from-results"
