"""A method's state: what it leaves in its attributes, stored as JSON and arrays without pickle."""

import copy
import io
import pickle
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import FunctionType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinc.core.method import Method
from jaxinc.data.images import ArrayImage, Image
from jaxinc.errors import UserError
from jaxinc.utils.config import Config

type State = Mapping[str, Any]  # by attribute

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter)}
_MUTABLE = list, set, dict, np.ndarray, np.random.Generator


class Codec:
    """Converts nested values to JSON and one flat array for each type of number, and back.

    Args:
        records: The dataclasses and named tuples that may occur.
        read_pixels: Returns what is stored of an image.
    """

    def __init__(self, records: tuple[type, ...], read_pixels: Callable[[Any], np.ndarray]) -> None:
        self._records = {record.__name__: record for record in records}
        self._read_pixels = read_pixels

    def encode(self, value: Any) -> tuple[Any, dict[str, np.ndarray]]:
        """Return `value` as JSON and arrays. Raise `TypeError` for a type that is not supported."""
        pieces: dict[str, list[np.ndarray]] = {}
        tree = self._encode(value, pieces)
        arrays = {dtype: np.concatenate(parts) for dtype, parts in pieces.items()}
        return tree, {dtype: array for dtype, array in arrays.items() if array.size}

    def _encode(self, value: Any, pieces: dict[str, list[np.ndarray]]) -> Any:
        def encode_all(items: Any) -> list[Any]:
            return [self._encode(item, pieces) for item in items]

        kind = type(value).__name__
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) in (float, bytes):
            return [kind, value.hex()]
        if isinstance(value, jax.Array):
            if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
                return ["key", *encode_all([jax.random.key_data(value)])]
            return ["jax", *encode_all([np.asarray(value)])]
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind == "U":
                return ["text", value.dtype.str, value.shape, value.ravel().tolist()]
            if value.dtype.kind in "biuf" or value.dtype == jnp.bfloat16:
                pieces.setdefault(value.dtype.name, []).append(np.ravel(value))
                return ["array", value.dtype.name, value.shape]
        if type(value) in (list, tuple):
            return [kind, *encode_all(value)]
        if type(value) in (set, frozenset):  # whose own order differs between processes
            return [kind, *encode_all(sorted(value, key=ascii))]
        if type(value) in MAPPINGS.values():
            return [kind, *map(encode_all, value.items())]
        if isinstance(value, Image):
            return ["image", *encode_all([self._read_pixels(value), "exemplar", value.digest])]
        if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
            return ["generator", value.bit_generator.state]
        if self._records.get(kind) is type(value):
            parts = (
                [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else value
            )
            return [kind, *encode_all(parts)]
        raise TypeError(kind)

    def decode(self, tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
        """Return the value for which `encode` gave `tree` and `arrays`."""
        return self._decode(tree, dict(arrays))

    def _decode(self, tree: Any, unread: dict[str, np.ndarray]) -> Any:
        def decode_all(items: Any) -> list[Any]:
            return [self._decode(item, unread) for item in items]

        if not isinstance(tree, list):
            return tree
        match tree:
            case ["float", text]:
                return float.fromhex(text)
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["key", bits]:
                return jax.random.wrap_key_data(self._decode(bits, unread))
            case ["jax", array]:
                return jnp.asarray(self._decode(array, unread))
            case ["text", dtype, shape, names]:
                return np.array(names, dtype).reshape(shape)[()]
            case ["array", dtype, shape]:
                flat = unread.get(dtype, np.zeros(0, dtype))
                array, unread[dtype] = np.split(flat, [int(np.prod(shape))])
                return array.reshape(shape)[()]
            case [kind, *items] if kind in MAPPINGS:
                return MAPPINGS[kind](dict(map(decode_all, items)))
            case ["image", *parts]:
                return ArrayImage(*decode_all(parts))
            case ["generator", state]:
                generator = np.random.default_rng(0)
                generator.bit_generator.state = state
                return generator
            case [kind, *items] if kind in _COLLECTIONS:
                return _COLLECTIONS[kind](decode_all(items))
        return self._records[tree[0]](*decode_all(tree[1:]))

    def copy(self, value: Any) -> Any:
        """Return `value` as it would be after saving and loading."""
        return self.decode(*self.encode(value))


def _new_instance(method: type[Method]) -> Method:
    instance = method()
    for name in dir(method):  # a list on the class would be state that outlives its model
        declared = name not in vars(instance) and not name.startswith("__")
        if declared and not hasattr(Method, name) and isinstance(getattr(method, name), _MUTABLE):
            setattr(instance, name, copy.deepcopy(getattr(method, name)))
    return instance


def instantiate(method: type[Method], settings: Config | None, state: State) -> Any:
    """Return an instance of `method` that has `settings`, and `state` as its attributes."""
    instance = _new_instance(method)
    attributes = vars(instance)
    for name, value in state.items():
        if type(value) is dict and isinstance(initial := attributes.get(name), dict):
            initial = copy.copy(initial)  # it may be a defaultdict
            initial.clear()
            initial.update(value)
            value = initial
        attributes[name] = value
    attributes.setdefault("settings", settings)
    return instance


def collect_state(instance: Method, codec: Codec, transient: tuple[type, ...]) -> dict[str, Any]:
    """Return a copy of the attributes of `instance` that differ from those of a new one.

    Args:
        instance: A method that has learned a step.
        codec: Decides what can be stored.
        transient: The types of what each step hands the method anew, which is left out.

    Raises:
        UserError: If an attribute cannot be stored.
    """
    initial, state = vars(_new_instance(type(instance))), {}
    for name, value in vars(instance).items():
        if isinstance(value, (Config, *transient)):
            continue
        if name in initial and _fingerprint(value) == _fingerprint(initial[name]):
            continue
        if isinstance(value, dict) and name in initial and type(value) is type(initial[name]):
            value = dict(value)  # `instantiate` gives it its type again
        try:
            state[name] = codec.copy(value)
        except TypeError as error:
            raise UserError(
                f"{type(instance).__name__}.{name} holds a {error}, which cannot be saved with the "
                "model: keep arrays, numbers, text and examples, in lists, tuples and dictionaries"
            ) from None
    return state


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        """Stand in for code, since a lambda or an optimiser's closures cannot be pickled."""
        if isinstance(value, FunctionType):
            return f"{value.__qualname__} {id(value.__code__)}"
        if isinstance(value, type | ModuleType):
            return repr(value)
        return None


def _fingerprint(value: Any) -> object:
    """Something that is equal for equal values. It is only compared, and never stored."""
    try:
        _Fingerprinter(buffer := io.BytesIO()).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):  # an open file or a lock, say
        if isinstance(value, dict):
            return [(key, _fingerprint(item)) for key, item in value.items()]
        return list(map(_fingerprint, value)) if isinstance(value, list | tuple) else type(value)
    return buffer.getvalue()


@dataclass(frozen=True)
class TracedState:
    """A method's state without its arrays, so that a compiled function can take those as inputs."""

    structure: Any
    description: str  # of `others`, which need not be hashable
    others: list[Any] = field(compare=False)  # the leaves that are not arrays, and None for those

    @classmethod
    def split(cls, state: State) -> tuple["TracedState", list[Any]]:
        """Return the static part of `state`, and the arrays for `merge`."""
        leaves, structure = jax.tree.flatten(dict(state))
        numeric = [
            isinstance(x, np.ndarray | jax.Array) and x.dtype.type is not np.str_ for x in leaves
        ]
        arrays = [x if is_array else None for x, is_array in zip(leaves, numeric, strict=True)]
        others = [None if is_array else x for x, is_array in zip(leaves, numeric, strict=True)]
        return cls(structure, ascii(others), others), arrays

    def merge(self, arrays: list[Any]) -> State:
        """Return the state, with `arrays` or their tracers in their places."""
        pairs = zip(arrays, self.others, strict=True)
        return self.structure.unflatten([other if x is None else x for x, other in pairs])
