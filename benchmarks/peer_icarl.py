"""iCaRL without distillation in PyTorch: `peer_icarl.py PLAN.json`, which prints the last accuracy.

As in `jaxinc run`, each step trains, herds, saves the model and scores the classes seen.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from peer_common import DEVICE, autocast, fastest, normalised, resnet, sgd
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader


def load(paths: list[str], size: int) -> Tensor:
    """uint8 [n, size, size, 3]. Each image is decoded once, and then stays on the device."""

    def decode(some: list[str]) -> Tensor:
        pictures = (PIL.Image.open(path).convert("RGB") for path in some)
        resized = [p.resize((size, size), PIL.Image.Resampling.BILINEAR) for p in pictures]
        return torch.from_numpy(np.stack(resized))

    return torch.cat(list(DataLoader(paths, 100, num_workers=2, collate_fn=decode))).to(DEVICE)


def herd(features: Tensor, count: int) -> list[int]:
    target, total, chosen = features.mean(0), torch.zeros_like(features[0]), []
    for _ in range(min(count, len(features))):
        cosines = functional.normalize(total + features) @ target
        cosines[chosen] = -torch.inf
        chosen.append(int(cosines.argmax()))
        total += features[chosen[-1]]
    return chosen


def run(plan: dict[str, Any], out: Path) -> float:
    settings, steps, precision = plan["settings"], plan["steps"], plan["precision"]
    size, batch, epochs = settings["image_size"], settings["batch_size"], settings["epochs"]
    model = fastest(resnet(settings["backbone"], load_file(plan["weights"])), plan["compiled"])
    head = (torch.randn(len(steps), 512, device=DEVICE) / 512**0.5).requires_grad_()
    shown, tests = (
        load([path for step in steps for path in step[key]], size).split(
            [len(step[key]) for step in steps]
        )
        for key in ("train", "test")
    )

    @torch.no_grad()
    def features(pixels: Tensor) -> Tensor:
        with autocast(precision):
            rows = torch.cat([model(normalised(part)) for part in pixels.split(batch)])
        return functional.normalize(rows.float())

    def fit(groups: list[Tensor]) -> None:
        pixels, counts = torch.cat(groups), torch.tensor(list(map(len, groups)))
        targets = torch.eye(len(groups)).repeat_interleave(counts, 0).to(DEVICE)
        optimiser = sgd([*model.parameters(), head])
        for epoch in range(epochs):
            for start, rows in enumerate(torch.randperm(len(pixels), device=DEVICE).split(batch)):
                done = (epoch + start * batch / len(pixels)) / epochs
                drops = sum(done >= mark - 1e-9 for mark in settings["lr_marks"])
                optimiser.param_groups[0]["lr"] = settings["lr"] / settings["lr_decay"] ** drops
                x, flips = pixels[rows], torch.rand(len(rows), 1, 1, 1, device=DEVICE) < 0.5
                with autocast(precision):
                    pooled = model(normalised(torch.where(flips, x.flip(2), x)))
                logits = pooled.float() @ head[: len(groups)].T
                optimiser.zero_grad()
                functional.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
                optimiser.step()

    memory: list[Tensor] = []
    for seen, new in enumerate(shown, 1):
        model.train()
        fit([*memory, new])
        model.eval()
        quota, distinct = settings["memory"] // seen, new.unique(dim=0)
        memory = [*(kept[:quota] for kept in memory), distinct[herd(features(distinct), quota)]]
        both = features(kept := torch.cat(memory)) + features(kept.flip(2))
        means = torch.stack([part.sum(0) for part in both.split(list(map(len, memory)))])
        torch.save((model.state_dict(), head, memory, means), out / "model.pt")
        labels = (features(torch.cat(tests[:seen])) @ functional.normalize(means).T).argmax(1)
        parts = enumerate(labels.split(list(map(len, tests[:seen]))))
        accuracy = float(np.mean([(part == slot).float().mean().item() for slot, part in parts]))
    return accuracy


if __name__ == "__main__":
    torch.manual_seed(0)
    print(run(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[1]).parent))
