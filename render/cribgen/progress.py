"""Progress reporting, through a logger and an optional progress bar."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

_LOG_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class Progress:
    """Where a render reports its progress.

    Attributes:
        log: The logger for status lines and warnings.
        track: Called as `track(items, description, total)`, it returns an iterable of the same
            items and may draw a progress bar. The default draws nothing.
    """

    log: logging.Logger = field(default_factory=lambda: logging.getLogger("cribgen"))
    track: Callable[[Iterable[Any], str, int], Iterable[Any]] = lambda items, *_: items

    def report[T](self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        """Yield `items` through `track`, and log the time left at most every 30 seconds.

        Args:
            items: The results of the work, as they finish.
            description: A plural noun for them, such as "clips".
            total: How many there are.
        """
        start_time = last_log_time = time.monotonic()
        for num_done, item in enumerate(self.track(items, description, total), 1):
            now = time.monotonic()
            if now > last_log_time + _LOG_INTERVAL_SECONDS:
                last_log_time = now
                seconds_left = round((now - start_time) / num_done * (total - num_done))
                time_left = timedelta(seconds=seconds_left)
                self.log.info("%s: %d of %d, %s left", description, num_done, total, time_left)
            yield item
