"""Models of any kind to and from a store. docs/models.md describes the format."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from jaxinc.core.model import Model, Origin
from jaxinc.data.decoding import Decoding
from jaxinc.errors import UserError
from jaxinc.store.generations import Store
from jaxinc.store.history import KEPT_CHANGES


def _with_origin[M: Model](model: M, origin: Origin) -> M:
    object.__setattr__(model, "origin", origin)
    return model


def save_model[M: Model](
    store: Store,
    model: M,
    parent: Model | None,
    summary: str,
    *,
    forgets: bool = False,
    run: str | None = None,
    notes: dict[str, Any] | None = None,
) -> M:
    """Write `model` as the store's next generation.

    Args:
        store: The model's folder.
        model: What to save.
        parent: The model that the store held when this change began, if any.
        summary: The change in words, for the history.
        forgets: Whether the next change is to remove every generation before this one.
        run: The run that makes the change, if one does. A run keeps only one earlier generation.
        notes: What that run has to record about this step, as JSON.

    Returns:
        The model, with its new `origin`.
    """
    manifest, arrays = model.pack()
    state, arrays["state"] = model.codec.encode(dict(model.state))
    manifest |= {
        "kind": model.kind,
        "method": model.method,
        "steps": model.steps,
        "settings": model.settings.model_dump(mode="json"),
        "state": state,
        "run": run,
        "notes": notes or {},
        **model.decoding.model_dump(mode="json", exclude_none=True),
    }
    previous = parent.origin.generation if parent and parent.origin else None
    keep = 1 if run else KEPT_CHANGES
    number = store.write(manifest, arrays, previous, summary=summary, forgets=forgets, keep=keep)
    origin = Origin(store.folder.absolute(), number, run, notes or {})
    return _with_origin(replace(model), origin)


def load_model[M: Model](
    store: Store, kinds: Iterable[type[M]], generation: int | None = None
) -> M:
    """Read a generation, by default the current one, as whichever of `kinds` it is."""
    number, manifest, arrays = store.read(generation)
    try:
        model = {kind.kind: kind for kind in kinds}[manifest["kind"]].unpack(manifest, arrays)
        state = model.codec.decode(manifest["state"], arrays.get("state", {}))
        decoding = Decoding(**{key: manifest.get(key) for key in Decoding.model_fields})
        facts = manifest["run"], manifest["notes"]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{store.folder} is damaged, of another kind or from a later version: "
            "restore it, or upgrade jaxinc"
        ) from error
    origin = Origin(store.folder.absolute(), number, *facts)
    return _with_origin(replace(model, state=state, decoding=decoding), origin)
