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
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: data/constraints.txt
      # Tests that need PyTorch or the full data sets skip.
      - run: make test

  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: data/constraints.txt
      # Each step fails if a recorded result has drifted. For a variant, add its -p and --expected.
      - run: make reproduce ARGS="--verify"
      - run: make reproduce ARGS="--verify --from-results"
