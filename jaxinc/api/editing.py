"""`rename`, `forget` and `merge`, and moving along a model's history."""

from collections.abc import Iterable
from dataclasses import dataclass

from jaxinc.api.arguments import require_paths
from jaxinc.api.models import (
    AnyModel,
    ModelLike,
    find_store,
    load,
    lock_for_change,
    read_model,
    refresh,
)
from jaxinc.core.storage import save_model
from jaxinc.data.sources import PathLike
from jaxinc.errors import UserError
from jaxinc.experiment.folder import require_own
from jaxinc.store.disk import is_vacant
from jaxinc.store.history import Entry
from jaxinc.utils.progress import log
from jaxinc.utils.text import list_names, plural


@dataclass(frozen=True)
class Change:
    """One entry of a model's history.

    Attributes:
        change: Its number, which is never used again.
        time: When it was made, in ISO 8601. None for a change by a release that kept no history.
        summary: What it did, in words.
        current: Whether the model is now as this change left it.
    """

    change: int
    time: str | None
    summary: str
    current: bool


def _describe(entry: Entry, current: int | None) -> Change:
    return Change(entry.change, entry.time, entry.summary, entry.change == current)


def _within(task: str | None) -> str:
    return "" if task is None else f" in the task {task}"


def rename(model: ModelLike, old: str, new: str, *, task: str | None = None) -> None:
    """Give a class or a task another name. Data under the old name still reaches it.

    Args:
        model: Its folder, or a loaded model, which is then updated too.
        old: A detector's task, or else a class.
        new: A name that is not taken.
        task: Rename a detector's class only within this task.
    """
    require_own(find_store(model))
    with lock_for_change(model) as store:
        stored, summary = read_model(store), f"renamed {old} to {new}{_within(task)}"
        refresh(model, save_model(store, stored.rename(old, new, task), stored, summary))


def forget(model: ModelLike, name: str, *, task: str | None = None) -> None:
    """Drop a class or a task, and its exemplars. Its images count as new if taught again.

    The next change removes every earlier generation, so `undo` can bring it back only until then.

    Args:
        model: Its folder, or a loaded model, which is then updated too.
        name: A detector's task, or else a class.
        task: Drop a detector's class only from this task.
    """
    require_own(find_store(model))
    with lock_for_change(model) as store:
        stored, summary = read_model(store), f"forgot {name}{_within(task)}"
        refresh(model, save_model(store, stored.forget(name, task), stored, summary, forgets=True))


def merge(models: Iterable[ModelLike], out: PathLike) -> AnyModel:
    """Make one detector that has all the tasks of several, each exactly as it was.

    Args:
        models: Two or more folders or loaded models, which stay as they are. They need one method,
            the same backbone bit for bit, and no task's name in common.
        out: The new model's folder, which must be absent or empty.

    Returns:
        The new model, as `load` would return it. A new task starts from the first one's settings.
    """
    require_paths(out=out)
    listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else []
    if len(listed) < 2:
        raise UserError("a merge needs at least two models: list them all")
    require_own(store := find_store(out))
    loaded = [load(model) for model in listed]
    folders = [model.origin.folder.resolve() for model in loaded if model.origin]
    if store.folder.resolve() in folders:
        raise UserError(f"--out {store.folder} is one of the models to merge: choose a new folder")
    if not is_vacant(store.folder):
        raise UserError(f"--out {store.folder} exists and is not empty: choose a new folder")
    names = [
        model.origin.folder.resolve().name if model.origin else model.title for model in loaded
    ]
    return save_model(store, loaded[0].merge(loaded[1:]), None, f"merged {list_names(names)}")


def history(model: ModelLike) -> list[Change]:
    """Return the changes that a model's folder keeps, oldest first.

    Those after the current one have been undone, and `redo` brings them back.
    """
    kept = find_store(model).history()
    return [_describe(entry, kept.current) for entry in kept.entries]


def undo(model: ModelLike, *, steps: int = 1) -> list[Change]:
    """Take back the last changes. Until the next change, `redo` can bring them back.

    Args:
        model: Its folder, or a loaded model, which is then updated too.
        steps: How many changes to take back. The last 10 are kept.

    Returns:
        The changes that went, the latest first.
    """
    return _move(model, -_require_count(steps))


def redo(model: ModelLike, *, steps: int = 1) -> list[Change]:
    """Bring back changes that `undo` took back, with the same arguments.

    Returns:
        The changes that came back, the oldest first.
    """
    return _move(model, _require_count(steps))


def _require_count(steps: int) -> int:
    if not isinstance(steps, int) or steps < 1:
        raise UserError(f"--steps {steps} is no number of changes: give 1 or more")
    return steps


def _move(model: ModelLike, steps: int) -> list[Change]:
    find_store(model).history()  # refuses what is not a model, before the lock is made there
    with lock_for_change(model) as store:
        kept = store.history()
        here, there = kept.position, kept.position + steps
        if there >= len(kept.entries):
            count = plural(len(kept.undone), "change")
            raise UserError(f"{store.folder} has {count} to redo: see `jaxinc history`")
        if there < 0:
            raise UserError(
                f"{store.folder} has {plural(here, 'change')} to undo, and keeps no earlier state: "
                "see `jaxinc history`, or use `jaxinc forget`"
            )
        target = kept.entries[there].change
        try:
            restored = read_model(store, target)
        except UserError as error:
            raise UserError(
                f"{store.folder} stays as it is, because its state after change {target} is "
                "damaged: restore that from a copy, or choose other --steps"
            ) from error
        if steps < 0 and store.is_interrupted():
            log.warning("the interrupted `learn` changed nothing, so this undoes what came before")
        store.switch_to(target)
    refresh(model, restored)
    moved = kept.entries[here + 1 : there + 1] or kept.entries[there + 1 : here + 1][::-1]
    return [_describe(entry, target) for entry in moved]
