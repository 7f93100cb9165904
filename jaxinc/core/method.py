"""The base class of the methods of both kinds, and how their settings are put together."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, ClassVar

import pydantic

from jaxinc.core import settings as base
from jaxinc.errors import UserError
from jaxinc.nn.factory import find_patch_size
from jaxinc.utils.config import merge, suggest

# What a change of optimiser resets, since SGD's values do not carry over to AdamW.
_ADAMW_DEFAULTS = {"lr": 1e-3, "balance_lr": 1e-4, "weight_decay": 0.05}


class Method:
    """A way to learn one step. Subclass `jaxinc.classify.Method` or `jaxinc.detect.Method`.

    Each step gets a new instance. Whatever a step leaves in its attributes is the method's state,
    which is saved with the model and put back before the next step.

    Attributes:
        Settings: The type of its settings. To add keys, nest a subclass of the parent's.
        settings: This step's settings.
        defaults: Values under the preset's and the user's.
        uses: The keys that it reads, beside its own and those that choose the network. Giving
            another is an error. None stands for all, and is reset whenever a subclass overrides
            `learn` or `distil`.
        frozen: Whether it leaves the backbone as it is. A detector's first step still trains it.
        incremental: If false, it starts afresh and is shown all data at once.
    """

    Settings: ClassVar[type[base.Settings]] = base.Settings
    defaults: ClassVar[Mapping[str, Any]] = {}
    uses: ClassVar[Set[str] | None] = None
    frozen: ClassVar[bool] = False
    incremental: ClassVar[bool] = True
    settings: Any

    def __init_subclass__(cls) -> None:
        if "uses" not in vars(cls) and vars(cls).keys() & {"learn", "distil"}:
            cls.uses = None

    @classmethod
    def used_keys(cls) -> set[str]:
        """Return the keys of `Settings` that can have an effect under this method."""
        keys = set(cls.Settings.model_fields)
        if not merge(cls.defaults).get("options"):
            keys.remove("options")
        return keys if cls.uses is None else keys - (cls._optional_keys() - set(cls.uses))

    @classmethod
    def _optional_keys(cls) -> set[str]:
        """The keys of its kind that count only if `uses` lists them."""
        return set()

    @classmethod
    def check_settings(cls, settings: Any) -> None:
        """Raise `UserError` if it cannot learn with `settings`. This runs before any work."""
        settings.check(cls.used_keys())

    @classmethod
    def make_settings(cls, *layers: Mapping[str, Any]) -> Any:
        """Return its checked `Settings`: the defaults under `layers`, of which later ones win."""
        values = merge(cls.defaults)
        for layer in map(merge, layers):
            values = merge(cls._switch_optimizer(values, layer), layer)
        settings = cls.Settings.parse(values)
        settings = settings.model_copy(update={"options": cls._cast_options(settings.options)})
        cls.check_settings(settings)
        return settings

    @classmethod
    def _switch_optimizer(cls, values: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
        """Reset the rates in `values` if `layer` changes the optimiser, as choosing a ViT does."""
        before = optimizer = values.get("optimizer", "sgd")
        backbone = layer.get("backbone")
        if isinstance(backbone, str) and backbone != values.get("backbone"):
            optimizer = "adamw" if find_patch_size(backbone) and optimizer == "sgd" else optimizer
        optimizer = layer.get("optimizer", optimizer)
        if not isinstance(optimizer, str) or optimizer == before:  # `parse` refuses the first
            return values
        rates = {} if optimizer == "sgd" else _ADAMW_DEFAULTS
        if optimizer == cls.defaults.get("optimizer", "sgd"):
            rates = dict(cls.defaults)
        keys = _ADAMW_DEFAULTS.keys() & cls.Settings.model_fields.keys()
        others = {key: value for key, value in values.items() if key not in keys}
        return others | {key: rates[key] for key in keys & rates.keys()} | {"optimizer": optimizer}

    @classmethod
    def _cast_options(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        declared, options = merge(cls.defaults).get("options", {}), {}
        for key, value in given.items():
            if key not in declared:
                hint = suggest(key, declared) if declared else "this method has no options"
                raise UserError(f"unknown setting options.{key}: {hint}")
            kind = type(declared[key])
            try:
                options[key] = pydantic.TypeAdapter(kind).validate_python(value)
            except pydantic.ValidationError:
                raise UserError(
                    f"options.{key}={value}: give a value of type {kind.__name__}"
                ) from None
        return options


def drop_foreign_keys(
    values: Mapping[str, Any], method: type[Method], others: Iterable[type[Method]]
) -> dict[str, Any]:
    """Return `values` without the keys and options that only methods among `others` have."""
    others, values = list(others), merge(values)
    foreign = {key for other in others for key in other.Settings.model_fields}
    foreign -= method.Settings.model_fields.keys()
    if isinstance(options := values.get("options"), Mapping):
        theirs = {key for other in others for key in merge(other.defaults).get("options", {})}
        theirs -= merge(method.defaults).get("options", {}).keys()
        values["options"] = {key: value for key, value in options.items() if key not in theirs}
    return {key: value for key, value in values.items() if key not in foreign}


def require_used(
    given: Iterable[str],
    chosen: Iterable[tuple[str, type[Method], base.Settings]],
    known: Mapping[str, type[Method]],
) -> None:
    """Refuse a setting that the user gave if none of the chosen methods would use it.

    Args:
        given: The keys that the user gave.
        chosen: Each chosen method's name, class and settings.
        known: The methods to name in the error, if they use the key.
    """
    chosen = list(chosen)
    for key in given:
        if any(_is_in_effect(key, method, settings) for _, method, settings in chosen):
            continue
        names = " or ".join(dict.fromkeys(name for name, *_ in chosen))
        message, remedy = f"{key} has no effect under {names}", "drop it"
        _, method, settings = chosen[0]
        if key in method.used_keys():
            cause = settings.overridden_keys()[key]
            message += f" with {cause}={getattr(settings, cause)}"
            remedy += f", change {cause}"
        users = [
            name
            for name, other in known.items()
            if other is not method and _is_in_effect(key, other, other.make_settings())
        ]
        raise UserError(f"{message}: {remedy}" + (f", or use {', '.join(users)}" if users else ""))


def _is_in_effect(key: str, method: type[Method], settings: base.Settings) -> bool:
    if key == "options":  # each option is checked by its name
        return True
    return key in method.used_keys() and (
        key not in settings.overridden_keys() or getattr(settings, key) is None
    )
