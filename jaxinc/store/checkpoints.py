"""Dictionaries of NumPy arrays on disk, with checksums. The one module that calls Orbax."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxinc.store import disk

_CHECKSUMS = "checksums.json"  # written last, so a checkpoint that has it is complete


def _checkpointer() -> ocp.Checkpointer:
    """One that waits for no other host."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def hash_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    """Return a name for `arrays` that depends on their names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(ascii((name, array.dtype.name, array.shape)).encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()[:32]


def save(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays`, none of them empty, durably to `folder`, in place of what is there."""
    shutil.rmtree(folder, ignore_errors=True)
    # Asked first, because a write that fails midway leaves TensorStore's threads running.
    needed, space = sum(a.nbytes for a in arrays.values()), shutil.disk_usage(folder.parent)
    if space.total and space.free < needed:
        raise OSError(f"it needs {needed / 1e6:.0f} MB, and {space.free / 1e6:.0f} MB are free")
    with _checkpointer() as checkpointer:
        checkpointer.save(folder, dict(arrays))
    (folder / "commit_success.txt").write_text("")  # Orbax puts the user's own path in it
    for path in *disk.list_tree(folder), folder.parent:
        disk.sync(path)
    disk.write_json(folder / _CHECKSUMS, disk.compute_checksums(folder))


def _verify(folder: Path, checksums: Mapping[str, int] | None = None) -> None:
    expected = json.loads((folder / _CHECKSUMS).read_bytes()) if checksums is None else checksums
    found = disk.compute_checksums(folder)
    for name, checksum in dict(expected).items():
        if found.get(name) != checksum:
            raise ValueError(f"{name} has changed or is missing")


def is_intact(folder: Path) -> bool:
    """Return whether `folder` holds a whole checkpoint that matches its checksums."""
    try:
        _verify(folder)
    except (OSError, ValueError, TypeError):
        return False
    return True


def load(folder: Path, checksums: Mapping[str, int] | None = None) -> dict[str, Any]:
    """Read a checkpoint, after checking its files against `checksums` or else against its own."""
    _verify(folder, checksums)
    with _checkpointer() as checkpointer:
        tree = checkpointer.metadata(folder).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return checkpointer.restore(folder, restore_args=as_numpy)
