"""A backbone's first weights: random, or converted from a timm safetensors file."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from jaxinc.errors import UserError
from jaxinc.nn.backbone import Arrays, shapes

IMAGENET_MEAN = (123.675, 116.28, 103.53)  # in grey levels
IMAGENET_STD = (58.395, 57.12, 57.375)

DEFAULT_WEIGHTS = {
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.tv_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "seresnet50": "timm/seresnet50.a1_in1k",
    "dinov2": "timm/vit_small_patch14_dinov2.lvd142m",
}


def initial_weights(
    backbone: str, pretrained: bool, source: str | None, rng: np.random.Generator
) -> tuple[Arrays, Arrays]:
    return pretrained_weights(backbone, source) if pretrained else random_weights(backbone, rng)


def random_weights(backbone: str, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
    """Parameters and statistics: Kaiming-normal kernels (fan-out), and identity norms."""

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 4:
            fan_out = shape[0] * shape[1] * shape[3]
            return rng.standard_normal(shape, np.float32) * np.float32((2 / fan_out) ** 0.5)
        if len(shape) > 1:  # a transformer's matrices and embeddings
            return rng.standard_normal(shape, np.float32) * np.float32(0.02)
        return np.full(shape, name.endswith(("weight", "running_var", "gamma")), np.float32)

    params, stats = ({k: draw(k, v.shape) for k, v in part.items()} for part in shapes(backbone))
    return params, stats


def pretrained_weights(backbone: str, source: str | None = None) -> tuple[Arrays, Arrays]:
    """Parameters and statistics from `source`, a file or a Hugging Face name; else the default."""
    if source is None and backbone not in DEFAULT_WEIGHTS:
        raise UserError(f"{backbone} has no default weights: set pretrained=false or weights=FILE")
    source = source or DEFAULT_WEIGHTS[backbone]
    params, stats = shapes(backbone)
    try:
        with safe_open(weights_file(source), "numpy") as file:
            names = [n for n in file.keys() if not n.startswith("fc.")]  # noqa: SIM118
            found = {n: file.get_tensor(n) for n in names if "num_batches_tracked" not in n}
    except (SafetensorError, OSError) as error:
        raise UserError(f"{source}: {error}; weights must be a timm .safetensors file") from error

    # PyTorch's kernels are [out, in, k, k], and its matrices [out, in].
    axes = {4: (2, 3, 1, 0), 2: (1, 0)}
    found = {k: v.transpose(axes.get(v.ndim, range(v.ndim))) for k, v in found.items()}
    have, want = ({(k, v.shape) for k, v in part.items()} for part in (found, params | stats))
    if have != want:
        raise UserError(
            f"{source} does not fit {backbone} at {min(have ^ want)[0]}: "
            "set backbone= to the network that these weights are for"
        )
    found = {k: np.ascontiguousarray(v, np.float32) for k, v in found.items()}
    return {k: found[k] for k in params}, {k: found[k] for k in stats}


def weights_file(source: str) -> Path:
    """The file that `source` names, downloaded unless it is local or already in the cache."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.suffix in {".safetensors", ".pt", ".pth", ".bin"} or path.exists():
        raise UserError(f"{source} is not a file: set weights= to a timm .safetensors file")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    name = source if "/" in source else f"timm/{source}"
    try:
        cached = try_to_load_from_cache(name, "model.safetensors")
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors")
        )
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise UserError(
            f"cannot download {name} from Hugging Face ({type(error).__name__}): "
            "check the name and the connection, or set weights=FILE"
        ) from error
