"""Settings as frozen, typed models, filled in layers from YAML and `key=value`."""

import difflib
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from jaxinc.errors import UserError


class Config(pydantic.BaseModel):
    """The base of all settings: immutable, with no unknown keys, and with `null` for no value."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return None if isinstance(value, str) and value in ("null", "~") else value

    @classmethod
    def parse(cls, values: Any, prefix: str = "") -> Self:
        """Validate `values`; `prefix` is what the user types before these keys."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as errors:
            error = errors.errors()[0]
            if not error["loc"]:
                raise UserError(prefix + error["msg"].removeprefix("Value error, ")) from None
            key = str(error["loc"][0])
            if error["type"] == "extra_forbidden":
                hint = suggest(key, cls.model_fields)
                raise UserError(f"unknown setting {prefix}{key}: {hint}") from None
            message = error["msg"].removeprefix("Value error, ")
            raise UserError(f"{prefix}{key}={error['input']}: {message}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the remedy for a `word` that is not among `choices`."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"did you mean {close[0]}?"
    return "choose from " + ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):  # PyYAML would let the last one win
            (key, _), *_ = Counter(key.value for key, _ in node.value).most_common()
            raise yaml.YAMLError(f"it has the key {key} twice")
        return mapping


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse YAML with every scalar left as text, so that classes named `007` or `no` survive."""
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError:
        raise UserError(f"{origin} is not UTF-8 text: save it as that") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the keys of a YAML file, nested as by `merge`."""
    if not Path(path).is_file():
        raise UserError(f"{path} is not a file: check the path")
    values = parse_yaml(Path(path).read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings: write a `key: value` on each line")
    return merge(values)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn arguments such as `["lr=0.1", "stream.order=[a, b]"]` into a mapping."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"unexpected argument {assignment}: write settings as key=value")
        key, text = key.strip(), text.strip()
        values[key] = parse_yaml(text, assignment) if text.startswith(("[", "{")) else text
    return values


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested settings, later layers winning. A key `a.b` stands for `a: {b: ...}`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if not (isinstance(layer, Mapping) and all(isinstance(key, str) for key in layer)):
            raise UserError('the settings are not values by name: pass them as {"key": value}')
        for dotted, given in layer.items():
            key, dot, rest = dotted.partition(".")
            value = {rest: given} if dot else given
            if isinstance(value, Mapping):
                below = merged.get(key)
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def format_value(value: Any) -> str:
    """Format a setting's value: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_settings(values: Mapping[str, Any]) -> str:
    """Format settings as a user would type them."""
    return " ".join(f"{key}={format_value(value)}" for key, value in values.items())
