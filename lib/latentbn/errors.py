"""The package's own error and warning."""


class InputError(ValueError):
    """Something given to latentbn cannot be used. The message names the cause and the remedy."""


class LatentbnWarning(UserWarning):
    """A result was computed, but needs care in reading."""
