"""Token inputs as words, each with its weight for the class that the model predicts."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from latentbn.decisions.network import DecisionNetwork
from latentbn.errors import InputError, NoGradientError, spelt
from latentbn.models.forms import call_code, names_code
from latentbn.models.tap import Recording

MAX_WORDS = 60
TOLERANCE = 0.25  # of a feature's deviation: a page needs the weights' order more than their sum


class Decoder(Protocol):
    """A tokenizer, such as one of Hugging Face's."""

    def decode(self, tokens: list[int], /) -> Any: ...


Tokenizer = Decoder | Sequence[str]


def open_tokenizer(given: Any) -> Any:
    """A tokenizer or a list of words, also from `file.py:function`."""
    found = call_code(given) if names_code(given) else given
    if not (found is None or hasattr(found, "decode") or isinstance(found, list | tuple)):
        raise InputError(
            f"{spelt('tokenizer')} must have a method decode, or be a list with each token's word, "
            f"or name a function that returns one as file.py:function; not {given!r}."
        )
    return found


class Word(NamedTuple):
    """`weight` is from -1 to 1, and positive if the word leads towards the predicted class."""

    text: str
    weight: float


@dataclass(frozen=True)
class Words:
    """Without a tokenizer, a token's number stands for its word."""

    network: DecisionNetwork
    tokenizer: Any

    @classmethod
    def of(cls, network: DecisionNetwork | None, tokenizer: Any) -> "Words | None":
        """None unless the network's inputs are tokens."""
        return cls(network, tokenizer) if network and network.reads_tokens() else None

    def _text(self, token: int) -> str:
        if hasattr(self.tokenizer, "decode"):
            return str(self.tokenizer.decode([token]))
        return str(self.tokenizer[token] if token < len(self.tokenizer or ()) else token)

    def _weights(self, inputs: Recording) -> np.ndarray:
        """Attributions to the feature that tells most about each input's predicted class."""
        network, (predicted, _) = self.network, inputs.predicted()
        importance, weights = (
            network.importance(),
            np.zeros((len(inputs), *inputs.first_part().shape)),
        )
        for number in np.unique(predicted):
            column, rows = int(importance[number].argmax()), np.flatnonzero(predicted == number)
            tables = network.tables_
            places = tables.conditionals[column] @ np.arange(tables.sizes[column])
            sign = 1 if places[number] >= tables.prior @ places else -1
            feature = importance.index[column]
            with suppress(NoGradientError), warnings.catch_warnings(action="ignore"):
                found: Any = network.attribution(inputs.subset(rows), feature, tolerance=TOLERANCE)
                weights[rows] = sign * found
        return weights

    def lines(self, inputs: Recording, weighed: bool = True) -> list[list[Word]]:
        """Each input's first words, without its padding."""
        tokens, packing = inputs.first_part().take(slice(None)).astype(int), inputs.packing
        real = packing.is_real(inputs.take(slice(None))) if packing and packing.mask else None
        if real is None:  # Then zeros at either end are taken for padding.
            real = (tokens.cumsum(axis=1) > 0) & (tokens[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]
        weights, lines = self._weights(inputs) if weighed else 0.0 * tokens, []
        for row, own, kept in zip(tokens, weights, real, strict=True):
            own = own[kept] / (np.abs(own).max() or 1)
            words = list(map(Word, map(self._text, row[kept][:MAX_WORDS].tolist()), own.tolist()))
            lines.append(words + [Word("…", 0)] * (len(own) > MAX_WORDS))
        return lines
