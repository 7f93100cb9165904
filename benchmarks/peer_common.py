"""PyTorch at its best, for all of its scripts."""

from collections.abc import Iterable
from typing import Any

import torch
import torchvision
import work
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MEAN, _DEVIATION = torch.tensor([work.MEAN, work.DEVIATION], device=DEVICE)

torch.backends.cudnn.benchmark = True


def resnet(name: str, arrays: dict[str, Tensor]) -> nn.Module:
    """Without its last layer."""
    model = torchvision.models.get_model(name)
    model.fc = nn.Identity()
    model.load_state_dict({k: arrays.get(k, v) for k, v in model.state_dict().items()})
    return model


def fastest(model: nn.Module, compiled: bool) -> Any:
    model = model.to(DEVICE, memory_format=torch.channels_last)
    return torch.compile(model) if compiled else model


def trained_parameters(model: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """By their names in the weights' file, which `torch.compile` would change."""
    named = model.named_parameters()
    return {prefix + k.replace("_orig_mod.", ""): v for k, v in named if v.requires_grad}


def momentum(optimiser: torch.optim.SGD, parameters: dict[str, Tensor]) -> dict[str, Any]:
    return {k: optimiser.state[v]["momentum_buffer"].cpu().numpy() for k, v in parameters.items()}


def autocast(precision: str) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16")


def normalised(pixels: Tensor) -> Tensor:
    """uint8 [n, h, w, 3] → channels-last [n, 3, h, w]."""
    return ((pixels.to(DEVICE, non_blocking=True) - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)


def sgd(parameters: Iterable[Any], lr: float = work.LR) -> torch.optim.SGD:
    return torch.optim.SGD(
        parameters, lr, work.MOMENTUM, weight_decay=work.WEIGHT_DECAY, fused=True
    )
