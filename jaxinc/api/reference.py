"""`settings`: each key's default and meaning, from the same source as the manual's tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxinc.api.models import PROBLEMS
from jaxinc.api.rendering import RenderSettings
from jaxinc.core.method import Method
from jaxinc.core.problem import Problem
from jaxinc.data.streams import Stream
from jaxinc.detect.protocol import Protocol, TaskPlan
from jaxinc.errors import UserError
from jaxinc.utils import plugins
from jaxinc.utils.config import Config, merge, suggest


@dataclass(frozen=True)
class Setting:
    """One key that a user can set.

    Attributes:
        key: As it is typed.
        default: Its value unless a preset or the user gives another, as JSON.
        description: What it means.
        methods: Those of jaxinc's that use it. Empty if all do, or if one method was asked for.
        fixed: Whether it cannot change once a model exists.
    """

    key: str
    default: Any
    description: str
    methods: tuple[str, ...] = ()
    fixed: bool = False


def settings(method: str | type[Method] | None = None) -> dict[str, list[Setting]]:
    """List settings, with their defaults and meanings.

    Args:
        method: A method's name or class, for just the keys that it uses, with its own defaults. Or
            `run` or `render`, for the further keys of that command. By default, all methods' keys.

    Returns:
        The settings by section: `labels` and `boxes` for methods, `stream`, `protocol` and `task`
        for `run`, and `render`.

    Example:
        >>> import jaxinc
        >>> {one.key: one.default for one in jaxinc.settings("ridge")["labels"]}["random_features"]
        4096
    """
    if not isinstance(method, str | type | None):
        raise UserError("pass a method's name or its class, or the word run or render")
    if method == "render":
        return {"render": _list_fields(RenderSettings())}
    if method == "run":
        configs = {"protocol": Protocol(), "task": TaskPlan()}
        sections = {name: _list_fields(config) for name, config in configs.items()}
        return {"stream": _list_fields(Stream(), prefix="stream.")} | sections
    if method is None:
        return {problem.name: _list_all(problem) for problem in PROBLEMS}
    found = (
        plugins.load(method) if isinstance(method, str) and plugins.is_plugin(method) else method
    )
    sections = {}
    for problem in PROBLEMS:
        own = problem.methods.get(found) if isinstance(found, str) else found
        if isinstance(own, type) and issubclass(own, problem.method_type):
            sections[problem.name] = _list_method(own)
    if not sections:
        names = dict.fromkeys(name for problem in PROBLEMS for name in problem.methods)
        raise UserError(
            f"{method} is not a method: {suggest(str(method), [*names, 'run', 'render'])}"
        )
    return sections


def _list_fields(
    config: Config, keys: Iterable[str] | None = None, prefix: str = ""
) -> list[Setting]:
    values, fixed = config.model_dump(mode="json"), getattr(config, "fixed", ())
    return [
        Setting(prefix + key, values[key], field.description or "", fixed=key in fixed)
        for key, field in type(config).model_fields.items()
        if keys is None or key in keys
    ]


def _list_method(method: type[Method]) -> list[Setting]:
    defaults = method.make_settings()
    if threshold := getattr(method, "threshold", None):
        defaults = defaults.model_copy(update={"threshold": defaults.threshold or threshold})
    options: Mapping[str, Any] = merge(method.defaults).get("options", {})
    return _list_fields(defaults, method.used_keys() - {"options"}) + [
        Setting(f"options.{key}", value, "The method's own.") for key, value in options.items()
    ]


def _list_all(problem: Problem[Any, Any]) -> list[Setting]:
    classes = dict.fromkeys(method.Settings for method in problem.methods.values())
    fields = {one.key: one for config in classes for one in _list_fields(config())}
    used = {name: method.used_keys() for name, method in problem.methods.items()}
    listed = []
    for key, one in fields.items():
        if users := tuple(name for name in used if key in used[name]):
            listed.append(replace(one, methods=users if len(users) < len(used) else ()))
    return listed
