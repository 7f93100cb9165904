"""A model's pointer file: the changes that are kept, and which of them is current."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from jaxinc.store import migrations

KEPT_CHANGES = 10  # that can be undone


@dataclass(frozen=True)
class Entry:
    """A change, and the generation that it made."""

    change: int  # the generation's number
    time: str | None  # in ISO 8601; None where format 1 did not record it
    summary: str
    forgets: bool = False  # if so, the next change removes every generation before this one


@dataclass(frozen=True)
class History:
    """The entries, oldest first. Those after the current one have been undone."""

    entries: tuple[Entry, ...] = ()
    current: int | None = None  # None before the first change

    @classmethod
    def from_json(cls, pointer: dict[str, Any]) -> "History":
        """Parse a pointer file of any released format."""
        pointer = migrations.migrate_pointer(pointer)
        # The numbers become parts of paths.
        entries = [Entry(**row | {"change": int(row["change"])}) for row in pointer["history"]]
        history = cls(tuple(entries), int(pointer["current"]))
        if history.numbers != sorted(set(history.numbers) - {0}):
            raise ValueError("the changes are out of order")
        if not all(isinstance(e.summary, str) and isinstance(e.time, str | None) for e in entries):
            raise TypeError("a change is not described in words")
        if history.current not in history.numbers:
            raise ValueError("the current generation is not in the history")
        return history

    def to_json(self) -> dict[str, Any]:
        """Return the content of the pointer file."""
        entries = list(map(asdict, self.entries))
        return {"format": migrations.FORMAT, "current": self.current, "history": entries}

    @property
    def numbers(self) -> list[int]:
        """The numbers of the generations that are kept."""
        return [entry.change for entry in self.entries]

    @property
    def position(self) -> int:
        """The current entry's index, which is how many changes can be undone."""
        return -1 if self.current is None else self.numbers.index(self.current)

    @property
    def undone(self) -> tuple[Entry, ...]:
        """The changes that `redo` can bring back."""
        return self.entries[self.position + 1 :]

    def append(self, number: int, summary: str, forgets: bool, keep: int) -> "History":
        """Return the history after a new change, with at most `keep` generations before it."""
        earlier = self.entries[: self.position + 1]
        if earlier and earlier[-1].forgets:
            earlier = earlier[-1:]
        entry = Entry(number, datetime.now(UTC).isoformat(timespec="seconds"), summary, forgets)
        return History((*earlier, entry)[-keep - 1 :], number)
