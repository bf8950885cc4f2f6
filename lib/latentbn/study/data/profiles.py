"""The two sizes at which every notebook runs."""

from dataclasses import dataclass

from latentbn.errors import InputError


@dataclass(frozen=True)
class Profile:
    """Which data sets an experiment uses, and how much of them."""

    name: str
    datasets: tuple[str, ...]
    n_fit: int  # training images that an abstraction is fitted on
    n_attacked: int  # test images per attack
    n_runs: int  # independent draws of the training images
    n_stock: int  # images for stock ART's slow attacks
    n_ranked: int  # images that rank the latent features, and as many again that judge the rankings


PROFILES = {
    "quick": Profile("quick", ("mnist",), 2_000, 200, n_runs=2, n_stock=4, n_ranked=300),
    "paper": Profile(
        "paper", ("mnist", "cifar10"), 20_000, 10_000, n_runs=5, n_stock=300, n_ranked=2_000
    ),
}


def get_profile(name: str) -> Profile:
    """Look a profile up by name."""
    if name not in PROFILES:
        raise InputError(f"Unknown profile {name!r}. Choose {' or '.join(PROFILES)}.")
    return PROFILES[name]
