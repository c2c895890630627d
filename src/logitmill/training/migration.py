"""What to write in place of the parameters that only scikit-learn's logistic regressions have."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

THEIR_SOLVERS = ("lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
SOLVER_ADVICE = "write solver='auto', or leave it out: it finds the optimum that they all aim for"

_FIXED_ADVICE = {
    "dual": "leave it out: the solver chooses how to reach the optimum",
    "intercept_scaling": "leave it out: the intercept is never penalised",
    "multi_class": "leave it out: three or more classes give a softmax. For one against the rest, use positive",
    "l1_ratios": "write one l1_ratio, and compare several with GridSearchCV",
    "scoring": "leave it out: alpha is chosen by log-loss. For another score, use GridSearchCV",
    "refit": "leave it out: the model is always fitted to all rows",
    "use_legacy_attributes": "leave it out",
}
_PENALTIES = {
    "l2": "write l1_ratio=0, or leave it out",
    "l1": "write l1_ratio=1",
    "elasticnet": "leave it out, and keep l1_ratio",
    "none": "write alpha=0",
}
THEIR_PARAMETERS = frozenset({"C", "Cs", "penalty", "verbose", *_FIXED_ADVICE})


def _alpha(C: Any) -> str:
    if not (isinstance(C, Real) and float(C) > 0):
        return "1 / C"
    return f"{1 / float(C):.12g}" if float(C) < math.inf else "0"


def _advice(name: str, value: Any, chooses_alpha: bool) -> str:
    if name == "Cs" and isinstance(value, Integral):
        return f"write alphas={value}"
    if name in ("C", "Cs") and (chooses_alpha or name == "Cs"):
        values = value if isinstance(value, Iterable) else [value]
        return f"write alphas=[{', '.join(map(_alpha, values))}] in LogisticRegressionCV (alpha is 1 / C)"
    if name == "C":
        return f"write alpha={_alpha(value)} (alpha is 1 / C, so invert a grid of them too)"
    if name == "penalty":
        return _PENALTIES.get(str(value).lower(), "write l1_ratio: 0 for 'l2' and 1 for 'l1'")
    return f"write progress={bool(value)}" if name == "verbose" else _FIXED_ADVICE[name]


def advice_on(params: Mapping[str, Any], chooses_alpha: bool) -> str:
    """All the changes at once, so that one edit is enough."""
    changes = {name: _advice(name, value, chooses_alpha) for name, value in params.items() if name in THEIR_PARAMETERS}
    if isinstance(solver := params.get("solver"), str) and solver in THEIR_SOLVERS:
        changes["solver"] = SOLVER_ADVICE
    sentences = (f"For scikit-learn's {name}={params[name]!r}, {advice}." for name, advice in changes.items())
    return " ".join(sentences)
