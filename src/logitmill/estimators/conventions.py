"""scikit-learn's conventions for a classifier. It is imported only by the methods that it alone calls."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

from logitmill.errors import Error, listed, nearest
from logitmill.training.migration import THEIR_PARAMETERS, advice_on

_ROUTED_METHODS = ("fit", "partial_fit", "score", "predict", "predict_proba", "predict_log_proba", "decision_function")


def _read_defaults(cls: type) -> dict[str, Any]:
    _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
    return {each.name: each.default for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


_defaults: Callable[[type], dict[str, Any]] = functools.cache(_read_defaults)


def _metadata(cls: type, method: str) -> list[str]:
    """What a method takes beside X and y."""
    function = getattr(cls, method)
    names = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    return [name for name in names if name not in ("self", "X", "y")]


def _request_setter(method: str) -> Callable[..., Any]:
    def set_request(self: Conventions, **requests: bool | str | None) -> Conventions:
        return self._request(method, requests)

    set_request.__name__ = f"set_{method}_request"
    set_request.__doc__ = f"Say which metadata a meta-estimator passes to `{method}`: True, False, None or an alias."
    return set_request


def _refuse_their_parameters(cls: type, params: dict[str, Any]) -> None:
    if (params.keys() & THEIR_PARAMETERS) - _defaults(cls).keys():
        raise Error(advice_on(params, chooses_alpha="alphas" in _defaults(cls)))


class Conventions:
    """Parameters are the arguments of `__init__`, which stores them unchecked and unchanged."""

    def __new__(cls, *_: Any, **params: Any) -> Self:
        # Not in __init__, because scikit-learn takes all that its signature accepts for a parameter.
        _refuse_their_parameters(cls, params)
        return super().__new__(cls)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _defaults(type(self))}

    def set_params(self, **params: Any) -> Self:
        _refuse_their_parameters(type(self), params)
        known = _defaults(type(self))
        for name in sorted(params.keys() - known.keys())[:1]:
            close = listed(nearest(name, known)[:3])
            raise Error(f"Invalid parameter {name!r} for {type(self).__name__}. The nearest names are {close}.")
        vars(self).update(params)
        return self

    def _shareable_params(self) -> dict[str, Any]:
        """The parameters, without what belongs to this process or may hold credentials."""
        return self.get_params() | {"client": None}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | self._shareable_params()

    def __repr__(self) -> str:
        defaults = _defaults(type(self))
        shown = {name: repr(value) for name, value in self._shareable_params().items()}
        changed = (f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        params = self.get_params()
        # A client is a connection, which cannot be copied. Clones share it.
        twin = type(self)(**{k: value if k == "client" else clone(value, safe=False) for k, value in params.items()})
        if "_requests" in vars(self):
            twin._requests = self._requests
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True, allow_nan=True),
        )

    def get_metadata_routing(self) -> Any:
        """What each method asks of scikit-learn's metadata routing."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing, requests = MetadataRequest(owner=type(self).__name__), vars(self).get("_requests", {})
        for method in _ROUTED_METHODS:
            for name in _metadata(type(self), method):
                getattr(routing, method).add_request(param=name, alias=requests.get((method, name)))
        return routing

    def _request(self, method: str, requests: dict[str, bool | str | None]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(f"set_{method}_request needs sklearn.set_config(enable_metadata_routing=True).")
        accepted, routing = _metadata(type(self), method), getattr(self.get_metadata_routing(), method)
        if unknown := sorted(requests.keys() - set(accepted)):
            raise TypeError(f"{method} takes no {listed(unknown)}. Its metadata are {listed(accepted)}.")
        for name, alias in requests.items():
            if alias is not UNCHANGED:
                routing.add_request(param=name, alias=alias)
        chosen = {(method, name): alias for name, alias in routing.requests.items()}
        self._requests: dict[tuple[str, str], Any] = vars(self).get("_requests", {}) | chosen
        return self

    set_fit_request = _request_setter("fit")
    set_partial_fit_request = _request_setter("partial_fit")
    set_score_request = _request_setter("score")
    set_predict_request = _request_setter("predict")
    set_predict_proba_request = _request_setter("predict_proba")
    set_predict_log_proba_request = _request_setter("predict_log_proba")
    set_decision_function_request = _request_setter("decision_function")
