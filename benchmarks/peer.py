"""The same step in eager, channels-last PyTorch: `step_torch.py BACKBONE SIZE BATCH WEIGHTS`."""

import sys

import timm
import torch
import worker
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def main(backbone: str, size: int, images: int, weights: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(backbone)
    model.fc = torch.nn.Linear(model.num_features, worker.CLASSES, bias=False)
    model.load_state_dict(load_file(weights))
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(
        model.parameters(), worker.LR, worker.MOMENTUM, weight_decay=worker.WEIGHT_DECAY, fused=True
    )
    mean, std = (
        255 * torch.tensor(values, device=device)
        for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )
    pixels, labels = map(torch.from_numpy, worker.batch(size, images))

    def step() -> float:
        x = ((pixels.to(device) - mean) / std).permute(0, 3, 1, 2)
        loss = torch.nn.functional.cross_entropy(model(x), labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    worker.serve(step)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
