"""Nested dictionaries of NumPy arrays on disk. The one module that calls Orbax."""

import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def _checkpointer() -> ocp.Checkpointer:
    """One that waits for no other host."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save(folder: Path, arrays: dict[str, Any]) -> None:
    # Asked first, because a write that fails midway leaves TensorStore's threads running.
    needed, space = sum(a.nbytes for a in jax.tree.leaves(arrays)), shutil.disk_usage(folder.parent)
    if space.total and space.free < needed:
        raise OSError(f"it needs {needed / 1e6:.0f} MB, and {space.free / 1e6:.0f} MB are free")
    with _checkpointer() as checkpointer:
        checkpointer.save(folder, arrays)
    (folder / "commit_success.txt").write_text("")  # Orbax puts the user's own path in it


def load(folder: Path) -> dict[str, Any]:
    with _checkpointer() as checkpointer:
        tree = checkpointer.metadata(folder).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return checkpointer.restore(folder, restore_args=as_numpy)
