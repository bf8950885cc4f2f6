"""`python -m latentbn` is the `latentbn` command."""

import sys

from latentbn.cli.main import main

sys.exit(main())
