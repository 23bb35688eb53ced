"""Frozen dataclasses whose methods are compiled at first use.

`dataclass` compiles six methods for each class as it is imported. That would be a third of a command's start,
and a command uses few of the classes. The public ones stay plain dataclasses, for callers to inspect.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import FrozenInstanceError, dataclass, field, fields, make_dataclass
from typing import Any, NoReturn, TypeVar, dataclass_transform

Value = TypeVar("Value")
# The methods that `dataclass` writes, and the switch that asks for each.
_SWITCHES = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "eq"}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[Value]) -> type[Value]:
    """As `dataclass(frozen=True)`, for a class that defines none of those methods itself."""
    # Without one, `dataclass` would inspect the class to write it.
    cls.__doc__ = cls.__doc__ or cls.__name__
    for name in _SWITCHES:
        setattr(cls, name, _stand_in(cls, name))
    for name in "__setattr__", "__delattr__":
        setattr(cls, name, _refuse)
    return dataclass(init=False, repr=False, eq=False)(cls)


def _refuse(instance: object, name: str, *_value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(instance).__name__}")


def _stand_in(cls: Any, name: str) -> Callable[..., Any]:
    """Has `dataclass` write the method for a twin of the class, and gives its place to that."""

    def first_call(*arguments: Any, **named: Any) -> Any:
        switches: Any = {"init": False, "repr": False, "eq": False, "frozen": True, _SWITCHES[name]: True}
        namespace = {key: getattr(cls, key) for key in ("__doc__", "__post_init__") if hasattr(cls, key)}
        members = [(each.name, each.type, copy(each)) for each in fields(cls)]
        method = getattr(make_dataclass(cls.__name__, members, namespace=namespace, **switches), name)
        setattr(cls, name, method)
        return method(*arguments, **named)

    return first_call
