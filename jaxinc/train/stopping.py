"""Ctrl-C and SIGTERM, held back until there is a good moment to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_received: list[int] = []


def pending_signal() -> int:
    """Return the number of the signal that is being held back, or 0."""
    return _received[0] if _received else 0


def stop(number: int) -> NoReturn:
    """End the program as the signal `number` would have."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _note(number: int, _: object) -> None:
    if number == signal.SIGINT and number in _received:  # the user will not wait
        stop(number)
    _received.append(number)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Hold back both signals until the block ends. A program's own handlers are left alone."""
    main = threading.current_thread() is threading.main_thread()
    taken = [n for n, default in _DEFAULTS.items() if main and signal.getsignal(n) == default]
    for number in taken:
        signal.signal(number, _note)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, _DEFAULTS[number])
        pending = pending_signal()
        if taken:
            _received.clear()
    if taken and pending:
        stop(pending)
