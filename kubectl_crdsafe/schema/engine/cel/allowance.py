"""Bounds the values that one run of a rule may build. The runtime itself bounds only its loops."""

from contextvars import ContextVar

from kubectl_crdsafe.schema.engine.cel.functions import cel_function, doubt

MAX_BUILT_BYTES = 16 * 2**20

_spent = ContextVar("spent", default=0)


def renew() -> None:
    _spent.set(0)


@cel_function("_spend(int)")
def spend(size: int) -> bool:
    _spent.set(_spent.get() + max(size, 0))
    if _spent.get() > MAX_BUILT_BYTES:
        doubt(f"building values past the limit of {MAX_BUILT_BYTES >> 20} MiB")
    return True
