"""What only the notebooks use."""

import latentbn.progress  # noqa: F401  (before pooch, whose import of tqdm warns in a notebook)
