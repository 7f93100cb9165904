"""PyTorch's side of each row: channels-last, fused SGD, and BatchNorm folded for inference."""

from functools import partial

import peer_detector
import torch
import torch._inductor.config
import work
from peer_common import (
    DEVICE,
    autocast,
    fastest,
    momentum,
    normalised,
    resnet,
    sgd,
    trained_parameters,
)
from safetensors.torch import load_file
from torch.fx.experimental.optimization import fuse
from torch.utils.flop_counter import FlopCounterMode
from work import Job, Step, Work


def product(job: Job) -> Work:
    matrix = torch.full((job.size,) * 2, 0.5, dtype=getattr(torch, job.precision), device=DEVICE)
    return Work(lambda: (matrix @ matrix)[0, 0].item())


def train(job: Job) -> Work:
    arrays, model = load_file(job.weights), resnet(job.backbone, load_file(job.weights))
    model.fc = torch.nn.Linear(*arrays["fc.weight"].shape[::-1], bias=False)
    model.fc.load_state_dict({"weight": arrays["fc.weight"]})
    model, optimiser = fastest(model, job.compiled), sgd(model.parameters())
    pixels, labels = map(torch.from_numpy, work.labelled(job))

    def step() -> float:
        with autocast(job.precision):
            loss = torch.nn.functional.cross_entropy(model(normalised(pixels)), labels.to(DEVICE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return Work(step, lambda: momentum(optimiser, trained_parameters(model)))


def infer(job: Job) -> Work:
    model = fastest(fuse(resnet(job.backbone, load_file(job.weights)).eval()), job.compiled)
    pixels = torch.from_numpy(work.labelled(job)[0])

    @torch.no_grad()
    def step() -> torch.Tensor:
        with autocast(job.precision):
            return model(normalised(pixels)).float().cpu().numpy()

    return Work(step)


def count(step: Step) -> int:
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


if __name__ == "__main__":
    torch._inductor.config.freezing = True  # packs weights once, where no gradient is taken
    work.serve(
        {
            "product": product,
            "train": train,
            "infer": infer,
            "train_detector": peer_detector.train,
            "distil": partial(peer_detector.train, distil=True),
            "detect": peer_detector.detect,
        },
        count,
    )
