"""timm's weights and their config.json, from a local file or from Hugging Face."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from jaxinc.errors import UserError
from jaxinc.nn.state import Arrays


def _local_file(source: str) -> Path | None:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix in {".safetensors", ".pt", ".pth", ".bin"} or path.exists():
        raise UserError(f"{source} is not a file: set weights= to a timm .safetensors file")
    return None


def _download(source: str, file: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # Its HTTP client overflows on a timeout beyond 2³¹ ms, which people set to mean "never".
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2**31 // 1000)
    name = source if "/" in source else f"timm/{source}"
    try:
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise UserError(
            f"cannot download {name} from Hugging Face ({type(error).__name__}): "
            "check the name and the connection, or set weights=FILE"
        ) from error


def weights_file(source: str) -> Path:
    """Return the safetensors file that `source` names, downloading it unless it is at hand.

    Args:
        source: A local file, a timm name such as `resnet18.a1_in1k`, or a Hugging Face repository.
    """
    return _local_file(source) or _download(source, "model.safetensors")


def read_config(source: str) -> dict[str, Any]:
    """Return timm's config.json for the weights `source`. It is empty for a file that has none."""
    local = _local_file(source)
    if local and local.name != "model.safetensors":  # a config.json beside it may be another's
        return {}
    path = local.with_name("config.json") if local else _download(source, "config.json")
    if not path.is_file():
        return {}
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not JSON ({error}): fix or remove it") from error
    return config if isinstance(config, dict) and "architecture" in config else {}


def read_weights(source: str, expected: Mapping[str, Any], backbone: str) -> Arrays:
    """Read timm's weights, without those of its classifier.

    Args:
        source: As for `weights_file`.
        expected: Arrays of the names and shapes that the file must have.
        backbone: The network's name, for an error message.

    Returns:
        float32 arrays by timm's names, with kernels as [k, k, in, out] and matrices as [in, out].
    """
    try:
        with safe_open(weights_file(source), "numpy") as file:
            found = {
                name: file.get_tensor(name)
                for name in file.keys()  # noqa: SIM118
                if not name.startswith(("fc.", "head.")) and "num_batches_tracked" not in name
            }
    except (SafetensorError, OSError) as error:
        raise UserError(f"{source}: {error}; weights must be a timm .safetensors file") from error

    axes = {4: (2, 3, 1, 0), 2: (1, 0)}  # from PyTorch's [out, in, k, k] and [out, in]
    found = {k: v.transpose(axes.get(v.ndim, range(v.ndim))) for k, v in found.items()}
    if misfit := first_misfit(found, expected):
        raise UserError(
            f"{source} does not fit {backbone} at {misfit}: "
            "set backbone= to the network that these weights are for"
        )
    return {name: np.ascontiguousarray(found[name], np.float32) for name in expected}


def first_misfit(found: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """Return the first name that only one side has, or whose shapes differ; None if all fit."""
    have, want = ({(k, np.shape(v)) for k, v in side.items()} for side in (found, expected))
    return min(have ^ want)[0] if have != want else None
