"""A PyTorch module as an ART classifier: as ART wraps it, or on our own gradient call."""

from collections.abc import Callable
from typing import Any

from latentbn.attacks.gradients import Gradients, leading_margin

# isort: split
from art.estimators import BaseEstimator, LossGradientsMixin
from art.estimators.classification import ClassGradientsMixin, ClassifierMixin, PyTorchClassifier


class ModuleClassifier(
    Gradients, ClassGradientsMixin, ClassifierMixin, LossGradientsMixin, BaseEstimator
):
    """It takes and gives NumPy arrays only, so ART runs the NumPy form of its attacks on it."""

    def __init__(
        self, form: Any, losses: Any, input_shape: Any, nb_classes: int, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.form, self.xp, self.nb_classes = form, form.xp, nb_classes
        self._loss_function, self._input_shape = losses, input_shape

    @property
    def input_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._input_shape

    def fit(self, x: Any, y: Any, **kwargs: Any) -> None:
        raise NotImplementedError("This classifier is only attacked. Train the module itself.")

    def _on_arrays(self, function: Callable[..., list[Any]], *shapes: Any) -> Callable[..., Any]:
        return self.form.compiled(function, *shapes).call

    def _gradient(self, function: Callable[[Any], Any], x: Any, weights: Any = None) -> Any:
        return self.form.gradient(function, x, weights)

    def _losses(self, x: Any, y: Any) -> Any:
        return self._loss_function(x, y)


def art_classifier(
    form: Any, logits: Any, *, softmax: bool, by_margin: bool, stock: bool, **settings: Any
) -> Any:
    """The classifier of the `logits` or their softmax. Its loss is the margin or cross-entropy."""
    torch = form.xp

    def scores(x: Any) -> Any:
        return logits(x).softmax(1) if softmax else logits(x)

    def losses(x: Any, y: Any) -> Any:
        if by_margin:
            return -leading_margin(y, scores(x), torch)
        return torch.nn.functional.cross_entropy(logits(x), y, reduction="none")

    if not stock:
        return ModuleClassifier(form, losses, model=scores, **settings)

    class Scores(torch.nn.Module):  # type: ignore[name-defined]
        def forward(self, x: Any) -> Any:
            with form.frozen():  # ART calls backward(), which would add to the weights' gradients.
                return scores(x).cpu()

    class OfProbabilities(torch.nn.NLLLoss):  # type: ignore[name-defined]
        def forward(self, probabilities: Any, classes: Any) -> Any:
            return super().forward(probabilities.clamp(min=1e-30).log(), classes)

    loss = OfProbabilities() if softmax else torch.nn.CrossEntropyLoss()
    return PyTorchClassifier(Scores(), loss, device_type="cpu", **settings)
