"""Turns every way of being told to stop into one `KeyboardInterrupt`, and remembers that it came."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Ctrl-C, a CI runner that cancels a job, a terminal that closes, and Ctrl-Break on Windows.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_PARENT_POLL = 0.1

_received: list[int] = []
_listeners: list[Callable[[], None]] = []


def catch() -> None:
    for number in _SIGNALS:
        # What the caller ignores, as `nohup` does, stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)


def received() -> bool:
    return bool(_received)


@contextmanager
def diverted_to(listener: Callable[[], None]) -> Iterator[None]:
    """Meanwhile an interrupt calls `listener`, and raises nothing."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def stop_with_parent() -> None:
    """Helm dies of a signal without passing it on to its plugin, which would carry on unseen."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _on_signal(number: int, _: object) -> None:
    # One stop often arrives as several signals. Only a second Ctrl-C may cut the clean-up short.
    is_echo = received() and number != signal.SIGINT
    _received.append(number)
    if _listeners:
        _listeners[-1]()
    elif not is_echo:
        raise KeyboardInterrupt
