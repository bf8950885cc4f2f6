"""Generated tables of customers who stay or leave, with the flaws of real ones."""

import numpy as np
import pandas as pd
from scipy.special import expit

TARGET = "churned"
DRIVERS = ("contract", "region", "autopay", "tenure", "rating", "disputed", "charge", "usage")
NOISE = ("gender", "payment", "device", "branch", "age", "income", "logins", "staff", "distance")
_WORDS = ("bill", "called", "slow", "about", "router", "moved", "asked", "price", "fine", "again")


def churn_table(n_rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """The label depends on `DRIVERS` and on chance. `NOISE` has columns of the same kinds.

    `region` and `branch` have 30 levels, and `disputed` and `staff` are true in 2% of the rows.
    `charge` and `usage` act only through their product, and `rating` only by being missing.
    There are also an ID, a ticket number, a date and free text.
    """
    random = np.random.default_rng(seed)

    def category(levels: list[str]) -> tuple[np.ndarray, np.ndarray]:
        codes = random.choice(len(levels), n_rows, p=random.dirichlet([8] * len(levels)))
        return np.array(levels)[codes], codes

    def numbered(name: str, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        return category([f"{name} {number + 1}" for number in range(n_levels)])

    def with_gaps(values: np.ndarray, share: float) -> pd.Series:
        return pd.Series(values).mask(random.random(n_rows) < share)

    contract, term = category(["monthly", "1 year", "2 years"])
    region, place = numbered("region", 30)
    autopay, disputed = random.random(n_rows) < 0.5, random.random(n_rows) < 0.02
    tenure, (charge, usage) = random.integers(1, 73, n_rows), random.normal(size=(2, n_rows))
    rating = with_gaps(random.integers(1, 6, n_rows), 0.15)
    log_odds = (
        np.array([0.0, -1.2, -2.0])[term]
        + random.normal(0, 0.7, 30)[place]
        - 0.8 * autopay
        - 0.035 * (tenure - 36)
        + 1.2 * rating.isna()
        + 2.5 * disputed
        + 0.8 * charge * usage
    )
    days = pd.to_timedelta(random.integers(2000, size=n_rows), "D")
    return pd.DataFrame(
        {
            "customer_id": 100_000 + random.permutation(n_rows),
            "gender": category(["female", "male"])[0],
            "age": with_gaps(random.integers(18, 85, n_rows), 0.1),
            "contract": contract,
            "payment": with_gaps(category(["card", "cheque", "transfer", "cash"])[0], 0.05),
            "region": region,
            "branch": numbered("branch", 30)[0],
            "device": numbered("model", 12)[0],
            "autopay": np.where(autopay, "yes", "no"),
            "tenure": with_gaps(tenure, 0.05),
            "income": random.lognormal(10.5, 0.6, n_rows).round(),
            "rating": rating,
            "logins": random.poisson(3, n_rows),
            "disputed": disputed.astype(int),
            "staff": (random.random(n_rows) < 0.02).astype(int),
            "charge": (65 + 15 * charge).round(2),
            "usage": (200 + 40 * usage).round(1),
            "distance": random.exponential(8, n_rows).round(1),
            "ticket": [f"T-{number}" for number in random.integers(10**5, 10**6, n_rows)],
            "joined": (pd.Timestamp("2018-01-01") + days).strftime("%Y-%m-%d"),
            "comment": [" ".join(words) for words in random.choice(_WORDS, (n_rows, 6))],
            TARGET: np.where(random.random(n_rows) < expit(log_odds), "yes", "no"),
        }
    )
