name: latentbn
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  # conda-forge's pgmpy does not solve with a current Python, so pip installs the packages.
  - pip:
      - --constraint data/constraints.txt
      - --editable .[dev]
