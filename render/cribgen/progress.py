"""How far the work has come."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 30


@dataclass(frozen=True)
class Progress:
    log: logging.Logger = field(default_factory=lambda: logging.getLogger("cribgen"))
    # Given items, a description and their number, yields the items; it may draw a bar.
    track: Callable[[Iterable[Any], str, int], Iterable[Any]] = lambda items, *_: items

    def follow(self, items: Iterable[T], what: str, total: int) -> Iterator[T]:
        """Yield `items`, with a line in the log now and then."""
        started = said = time.monotonic()
        for done, item in enumerate(self.track(items, what, total), 1):
            if (now := time.monotonic()) > said + _QUIET_SECONDS:
                said, left = now, round((now - started) / done * (total - done))
                self.log.info("%s: %d of %d, %s left", what, done, total, timedelta(seconds=left))
            yield item
