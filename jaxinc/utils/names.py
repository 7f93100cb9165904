"""Looking up and checking the names of classes and tasks."""

from collections import Counter
from collections.abc import Collection, Sequence

from jaxinc.errors import UserError
from jaxinc.utils.config import suggest


def find_name(names: Sequence[str], name: str, noun: str) -> int:
    """Return the index of `name`, or raise a `UserError` that the model has no such `noun`."""
    if not isinstance(name, str):
        raise UserError(f"the {noun} ({type(name).__name__}) is not a name: pass it as text")
    if name not in names:
        raise UserError(f"the model has no {noun} {name}: {suggest(name, names)}")
    return names.index(name)


def require_distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Return `names`, or raise a `UserError` for one that is empty or occurs twice."""
    if isinstance(names, str):
        raise UserError(f"'{names}' is one name: pass a list of names")
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise UserError("the names are not a list of text: pass them as that")
    for name, count in Counter(names).items():
        if count > 1 or not name.strip():
            raise UserError(f"the name '{name}' is taken or empty: choose another")
    return tuple(names)
