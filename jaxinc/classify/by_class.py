"""Arrays with a row for each class, and how a method's state follows changes to the classes."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxinc.classify.network import Network
from jaxinc.core.state import MAPPINGS
from jaxinc.data.images import Image
from jaxinc.data.records import Example


class ByClass(NamedTuple):
    """Marks an array whose first axis follows the model's classes, by slot.

    In a method's state or an exemplar's extras, it gains a row of zeros for each new class and
    loses the row of a forgotten one. A loss gets `values` itself, padded to the head's capacity.
    """

    values: Any  # [classes, ...]

    def pad(self, rows: int) -> np.ndarray:
        """Return `values` with rows of zeros appended, up to `rows` in all."""
        values = np.asarray(self.values)
        return np.pad(values, [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1))


def pad_for_loss(tree: Any, capacity: int) -> Any:
    """Return a tree of arrays in which each `ByClass` is a plain array of `capacity` rows."""
    return jax.tree.map(
        lambda leaf: leaf.pad(capacity) if isinstance(leaf, ByClass) else leaf,
        tree,
        is_leaf=lambda node: isinstance(node, ByClass),
    )


_DROPPED = object()


def _rewrite(value: Any, edit: Callable[[Any], Any]) -> Any:
    """Apply `edit` to every node from the leaves up. Collections lose what it drops."""
    if type(value) in MAPPINGS.values():
        items = ((key, _rewrite(item, edit)) for key, item in value.items())
        value = type(value)({key: item for key, item in items if item is not _DROPPED})
    elif type(value) in (list, tuple, set, frozenset):
        parts = [_rewrite(item, edit) for item in value]
        kept = [item for item in parts if item is not _DROPPED]
        if type(value) is tuple and len(kept) < len(parts) and len(set(map(type, value))) > 1:
            return _DROPPED  # a record such as (example, logits) goes as a whole
        value = type(value)(kept)
    elif isinstance(value, Example):
        value = replace(value, extras=_rewrite(dict(value.extras), edit))
    return edit(value)


def grow_state(method: object, classes: int) -> None:
    """Pad every `ByClass` among a method's attributes, or its class's, to so many `classes`."""

    def grow(value: Any) -> Any:
        return ByClass(value.pad(classes)) if isinstance(value, ByClass) else value

    declared = inspect.getmembers(type(method), lambda value: isinstance(value, ByClass))
    vars(method).update(_rewrite(dict(declared) | vars(method), grow))


@dataclass(frozen=True)
class ClassChange:
    """The renaming or removal of one class, to be applied to a method's state.

    It reaches `ByClass` arrays, examples, images, networks, and dictionaries that are keyed only by
    class names.
    """

    classes: Sequence[str]  # before the change
    old: str
    new: str | None  # None if the class is removed
    digests: Collection[bytes] = ()  # of the images that go with it

    def apply(self, state: dict[Any, Any]) -> dict[Any, Any]:
        """Return the values of `state` as they are after the change, under the same keys."""
        edited = {key: _rewrite(value, self._edit) for key, value in state.items()}
        return {key: None if value is _DROPPED else value for key, value in edited.items()}

    def _edit(self, value: Any) -> Any:
        keyed = type(value) in MAPPINGS.values()
        if keyed and self.old in value and value.keys() <= set(self.classes):
            items = ((self.new if key == self.old else key, item) for key, item in value.items())
            return type(value)({key: item for key, item in items if key is not None})
        if isinstance(value, Example) and value.label == self.old:
            return _DROPPED if self.new is None else replace(value, label=self.new)
        if self.new is not None:
            return value
        slot = self.classes.index(self.old)
        if isinstance(value, ByClass) and slot < len(value.values):
            return ByClass(np.delete(value.values, slot, 0))
        if isinstance(value, Network):
            return value.remove_row(slot)
        return _DROPPED if isinstance(value, Image) and value.digest in self.digests else value
