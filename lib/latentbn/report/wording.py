"""Numbers and tokens as the pages and the verdict write them."""

import numpy as np
from scipy import stats

SMALLEST_SHOWN = 1e-12


def p_text(p_value: float) -> str:
    """A p-value, without digits that mean nothing."""
    return f"{p_value:.2g}" if p_value >= SMALLEST_SHOWN else f"< {SMALLEST_SHOWN:g}"


def value_text(value: float) -> str:
    """Three digits, with no exponent for everyday sizes."""
    return f"{float(f'{value:.3g}'):,.9g}"


def share_text(count: int, total: int) -> str:
    """A share with Wilson's 95% interval."""
    low, high = stats.binomtest(int(count), int(total)).proportion_ci(method="wilson")
    return f"{count / total:.1%} ({low:.1%} to {high:.1%})"


def token_text(one: np.ndarray, most: int) -> str:
    """An input's first tokens, without the padding."""
    tokens = np.trim_zeros(one.ravel()).astype(int)
    return " ".join(map(str, tokens[:most])) + " …" * (len(tokens) > most)
