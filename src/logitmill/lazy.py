"""An attribute that is worked out at its first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """Before Python 3.12, `cached_property` holds one lock for all instances, so threads wait for each other."""

        def __init__(self, method: Callable[[Any], Any]) -> None:
            self._method, self.__doc__ = method, method.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._method.__name__, self._method(instance))


def without_lazy(instance: Any) -> dict[str, Any]:
    """The state to pickle, if what is worked out cannot travel, as addresses cannot."""
    kind = type(instance)
    return {name: value for name, value in vars(instance).items() if not isinstance(getattr(kind, name, None), lazy)}


__all__ = ["lazy", "without_lazy"]
