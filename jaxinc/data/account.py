"""The account of a data set: what was used, and what was left out and why."""

from collections.abc import Iterable
from typing import Any

from jaxinc.utils.progress import log
from jaxinc.utils.text import plural

IMAGE = "image"
ANNOTATION_FILE = "annotation file"
UNREADABLE = "that cannot be read"  # the one reason for which every name is given

_USED = ""
_log = log.getChild("account")


class Account:
    """What became of each image and annotation file of a data set.

    Each is either used, or left out for one reason. So are parts of files, such as a shape that
    has no box. What only the images can tell, such as a damaged header, is added when their split
    is first read.

    Examples:
        >>> account = Account()
        >>> account.use("image", ["a.jpg", "b.jpg", "c.jpg"])
        >>> account.leave_out("image", "in no split", ["c.jpg"])
        >>> describe_account(account.to_json())
        ['used 2 images', 'left out 1 image in no split: c.jpg']
    """

    def __init__(self) -> None:
        self._outcomes: dict[str, tuple[str, str]] = {}  # name → its kind, and a reason or _USED
        self._notes: dict[tuple[str, str], dict[str, None]] = {}
        self._logged: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return str(name) in self._outcomes

    def use(self, kind: str, names: Iterable[object]) -> None:
        """Record that the things with these `names`, of a `kind` such as `image`, are used."""
        self.leave_out(kind, _USED, names)

    def leave_out(self, kind: str, reason: str, names: Iterable[object]) -> None:
        """Record that some things are left out, whatever was recorded of them before.

        Args:
            kind: What they are, in the singular, such as `image`.
            reason: Words that follow their count, such as `in no split`.
            names: A path or another unique description for each.
        """
        self._outcomes.update(dict.fromkeys(map(str, names), (kind, reason)))

    def note(self, kind: str, remark: str, names: Iterable[object]) -> None:
        """Record a `remark` on things that are used, with the arguments of `leave_out`."""
        for name in names:
            self._notes.setdefault((kind, remark), {})[str(name)] = None

    def add(self, other: "Account") -> None:
        """Record all that the `other` account has."""
        self._outcomes |= other._outcomes
        self._notes |= other._notes

    def find_left_out(self, reason: str) -> list[str]:
        """Return the names of everything that is left out for `reason`."""
        return [name for name, (_, why) in self._outcomes.items() if why == reason]

    def count_used(self, kind: str) -> int:
        """Return how many things of `kind` are used."""
        return sum(outcome == (kind, _USED) for outcome in self._outcomes.values())

    def to_json(self) -> dict[str, Any]:
        """Return the account as plain data.

        Returns:
            `images` and `annotation_files`, the numbers that are used; and `left_out` and `notes`,
            each a list of `{"kind", "reason", "count", "example"}`. The row of unreadable images
            also has all their `names`.
        """
        left_out: dict[tuple[str, str], dict[str, None]] = {}
        for name, outcome in self._outcomes.items():
            if outcome[1] != _USED:
                left_out.setdefault(outcome, {})[name] = None
        return {
            "images": self.count_used(IMAGE),
            "annotation_files": self.count_used(ANNOTATION_FILE),
            "left_out": _to_rows(left_out),
            "notes": _to_rows(self._notes),
        }

    def warn(self) -> None:
        """Log each new line about what is left out or noted, on the logger `jaxinc.account`."""
        for line in describe_account(self.to_json())[1:]:
            if line not in self._logged:
                self._logged.add(line)
                _log.warning("%s", line)


def _to_rows(groups: dict[tuple[str, str], dict[str, None]]) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "reason": reason, "count": len(names), "example": next(iter(names))}
        | ({"names": list(names)} if reason == UNREADABLE else {})
        for (kind, reason), names in groups.items()
    ]


def describe_account(account: dict[str, Any]) -> list[str]:
    """Turn an account into lines for people.

    Args:
        account: The result of `Account.to_json`.

    Returns:
        A line on what is used, then one for each reason to leave something out, and each note.
    """

    def describe(row: dict[str, Any]) -> str:
        names = row.get("names", [row["example"]])
        separator = ": " if len(names) == row["count"] else ", such as "
        return f"{plural(row['count'], row['kind'])} {row['reason']}{separator}{', '.join(names)}"

    used = f"used {plural(account['images'], IMAGE)}"
    if account["annotation_files"]:
        used += f" and {plural(account['annotation_files'], ANNOTATION_FILE)}"
    left_out = (f"left out {describe(row)}" for row in account["left_out"])
    return [used, *left_out, *(f"found {describe(row)}" for row in account["notes"])]
