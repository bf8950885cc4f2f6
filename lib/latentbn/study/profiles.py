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


PROFILES = {
    "quick": Profile("quick", ("mnist",), n_fit=2_000, n_attacked=100, n_runs=2),
    "paper": Profile("paper", ("mnist", "cifar10"), n_fit=20_000, n_attacked=10_000, n_runs=5),
}


def get_profile(name: str) -> Profile:
    """Look a profile up by name."""
    if name not in PROFILES:
        raise InputError(f"Unknown profile {name!r}. Choose {' or '.join(PROFILES)}.")
    return PROFILES[name]
