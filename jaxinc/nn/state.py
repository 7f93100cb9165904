"""A module as a hashable structure and a flat dictionary of arrays, keyed by dotted paths."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from flax import nnx

type Arrays = dict[str, Any]  # NumPy or JAX arrays, by name


class Frozen(nnx.Variable[Any]):
    """An array that no optimiser changes. `nnx.grad` and `wrt=nnx.Param` pass over it."""


class _Leaf(NamedTuple):
    name: str
    path: tuple[Any, ...]
    variable: Any  # the tree definition of its `nnx.Variable`
    key_implementation: Any  # None unless it is a random key, which is kept as its bits


@dataclass(frozen=True)
class Structure[M: nnx.Module]:
    """All of a module but its arrays. Equal structures can share a compiled program."""

    graph: nnx.GraphDef[M]
    leaves: tuple[_Leaf, ...]

    @property
    def key_names(self) -> list[str]:
        """The names of the arrays that are random keys."""
        return [leaf.name for leaf in self.leaves if leaf.key_implementation]

    def merge(self, arrays: Mapping[str, Any]) -> M:
        """Return a new module that holds `arrays`, which has an entry for each of its variables."""
        flat = []
        for name, path, variable, implementation in self.leaves:
            value = arrays[name]
            if implementation:
                value = jax.random.wrap_key_data(value, impl=implementation)
            flat.append((path, variable.unflatten(jax.tree.leaves(value))))
        return nnx.merge(self.graph, nnx.from_flat_state(flat), copy=True)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def split[M: nnx.Module](module: M) -> tuple[Structure[M], Arrays]:
    """Return a module's structure and all of its arrays."""
    graph, state = nnx.split(module)
    leaves, arrays = [], {}
    for path, variable in nnx.to_flat_state(state):
        value = variable.get_value() if isinstance(variable, nnx.Variable) else variable
        implementation = None
        if isinstance(variable, nnx.RngKey):
            implementation, value = jax.random.key_impl(value), jax.random.key_data(value)
        leaves.append(_Leaf(_name(path), path, jax.tree.structure(variable), implementation))
        arrays[_name(path)] = value
    return Structure(graph, tuple(leaves)), arrays


def get_arrays(module: nnx.Module, selection: nnx.filterlib.Filter = ...) -> Arrays:
    """Return a module's arrays by dotted path, such as `layer1.0.conv1.weight`.

    Args:
        module: Any NNX module.
        selection: An NNX filter, such as `nnx.Param`. By default all arrays are returned.
    """
    _, arrays = split(module)
    selected = nnx.to_flat_state(nnx.state(module, selection))
    return {_name(path): arrays[_name(path)] for path, _ in selected}


def with_arrays[M: nnx.Module](module: M, arrays: Mapping[str, Any]) -> M:
    """Return a copy of `module` in which `arrays` replace those of the same dotted paths."""
    structure, own = split(module)
    if unknown := arrays.keys() - own.keys():
        raise KeyError(f"{type(module).__name__} has no array {min(unknown)}")
    return structure.merge({**own, **arrays})


def set_arrays(module: nnx.Module, arrays: Mapping[str, Any]) -> None:
    """Put `arrays` into `module` in place of those of the same dotted paths."""
    nnx.update(module, nnx.state(with_arrays(module, arrays)))


def add_prefix(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """Return `arrays` with `prefix` before each name."""
    return {prefix + name: array for name, array in arrays.items()}


def remove_prefix(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """Return the arrays whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}


def _convert(module: nnx.Module, old: type[nnx.Variable[Any]], new: type[Any]) -> None:
    for _, layer in nnx.iter_modules(module):
        for name, variable in list(vars(layer).items()):
            if isinstance(variable, old):
                setattr(layer, name, new(variable.get_value()))


def freeze(module: nnx.Module) -> None:
    """Turn every `nnx.Param` within `module` into a `Frozen` array, in place."""
    _convert(module, nnx.Param, Frozen)


def unfreeze(module: nnx.Module) -> None:
    """Turn every `Frozen` array within `module` into an `nnx.Param`, in place."""
    _convert(module, Frozen, nnx.Param)
