"""What a model keeps of its likelihood and of the uncertainty in its coefficients."""

import math
from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array


@dataclass(frozen=True)
class Likelihood:
    """Losses are weighted sums over the training rows, with no penalty."""

    loss: float
    null_loss: float | None  # Of the intercept and the offset alone. None if that would have taken more passes.
    observations: float
    parameters: int | None  # None where counting them would make AIC and BIC mislead.
    saturated_loss: float = 0.0  # With trials: of a model that gives each row its own rate.
    log_combinations: float = 0.0  # With trials: of the binomial coefficients.

    def statistics(self) -> dict[str, float]:
        """Those that are known, as R's glm defines them. The pseudo R squared is McFadden's."""
        log_likelihood = self.log_combinations - self.loss
        found = {"log_likelihood": log_likelihood, "deviance": 2 * (self.loss - self.saturated_loss)}
        if self.null_loss is not None:
            found["null_deviance"] = 2 * (self.null_loss - self.saturated_loss)
        if self.parameters is not None:
            found["aic"] = 2 * self.parameters - 2 * log_likelihood
            found["bic"] = math.log(self.observations) * self.parameters - 2 * log_likelihood
        if self.null_loss is not None and self.null_loss > self.log_combinations:
            found["pseudo_r2"] = 1 - log_likelihood / (self.log_combinations - self.null_loss)
        return found


@dataclass(frozen=True)
class Uncertainty:
    """A softmax has one *contrast* for each class but the last, which it is measured from. A binary model has one."""

    kind: str  # "model", "robust" or "clustered".
    groups: int  # The number of clusters, or 0.
    slots: Array  # Those that were estimated, rising.
    covariance: Array  # [contrasts, slots, contrasts, slots], in the columns' own units.
    unbounded: Array  # [slots]: True where separation leaves no finite estimate.
    effects: Array  # [outputs, slots]: the mean slope of each class's probability,
    effect_errors: Array  # and its standard error, or NaN.

    def is_consistent(self, outputs: int, n_slots: int) -> bool:
        count, contrasts = len(self.slots), max(outputs - 1, 1)
        return (
            self.covariance.shape == (contrasts, count) * 2
            and self.unbounded.shape == (count,)
            and self.effects.shape == self.effect_errors.shape == (outputs, count)
            and bool(np.isin(self.slots, np.arange(n_slots)).all())
        )
