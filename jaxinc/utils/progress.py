"""Progress bars with the time left. They are silent unless `show_progress` is active."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich import progress
from rich.console import Console
from rich.table import Column

from jaxinc.utils.text import printable

log = logging.getLogger("jaxinc")
_display: ContextVar[progress.Progress | None] = ContextVar("display", default=None)


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.out(printable(record.getMessage()), highlight=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this block, draw progress bars and print jaxinc's notes on standard error."""
    console = Console(stderr=True)
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False, table_column=Column()),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=3600,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    notes, level, propagate = _Notes(console), log.level, log.propagate
    token = _display.set(display)
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with display:
            yield
    finally:
        _display.reset(token)
        log.removeHandler(notes)
        log.setLevel(level)
        log.propagate = propagate


def track[T](
    items: Iterable[T],
    description: str,
    total: int | None,
    done: int = 0,
    status: Callable[[], str] = str,
) -> Iterator[T]:
    """Yield `items` under a bar that starts at `done` of `total`, with `status()` after it."""
    display = _display.get()
    if display is None:
        yield from items
        return
    task = display.add_task(description, total=total, completed=done, status="")
    try:
        for item in items:
            yield item
            display.update(task, advance=1, status=printable(status()))
    finally:
        display.remove_task(task)
