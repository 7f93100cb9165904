"""`train_detector.py MODEL DATA [UPDATES]`: teach a detector a new task in a loop of your own.

MODEL comes from `jaxinc learn --method afd`. Its network is both the start and the teacher, and
attentive feature distillation keeps its old tasks. Nothing is saved.
"""

import sys

import numpy as np
import optax
from flax import nnx
from jax import Array

import jaxinc
from jaxinc.detect import Batch, FasterRCNN, losses, make_batch

stored, dataset = jaxinc.load(sys.argv[1]), jaxinc.open_dataset(sys.argv[2])
updates = int(sys.argv[3]) if len(sys.argv) > 3 else 400
images, settings = dataset.select(None, "train"), stored.settings

teacher = stored.module
student = nnx.clone(teacher)
student.add_task("new", dataset.classes, rngs=nnx.Rngs(0))
student.train()
schedule = optax.warmup_cosine_decay_schedule(0, 0.01, updates // 10, updates)
sgd = optax.chain(optax.clip_by_global_norm(10), optax.sgd(schedule, momentum=0.9))
optimizer = nnx.Optimizer(student, sgd, wrt=nnx.Param)


@nnx.jit
def update(
    student: FasterRCNN, teacher: FasterRCNN, optimizer: nnx.Optimizer, batch: Batch
) -> dict[str, Array]:
    before = teacher.feature_map(batch.pixels, batch.sizes)

    def loss_fn(student: FasterRCNN) -> tuple[Array, dict[str, Array]]:
        outputs = student.outputs(batch.pixels, batch.sizes, "new", settings.step_settings())
        afd = losses.afd_loss(outputs.map, before, outputs.top_down(batch.targets), outputs.cells)
        terms = outputs.losses(batch) | {
            "afd": losses.distillation_weight(before, outputs.cells) * afd
        }
        means = {name: values.mean() for name, values in terms.items()}
        return sum(means.values()), means

    grads, means = nnx.grad(loss_fn, has_aux=True)(student)
    optimizer.update(student, grads)
    return means


rng = np.random.default_rng(0)
for step in range(1, updates + 1):
    drawn = [images[row] for row in rng.choice(len(images), settings.batch_size)]
    batch = make_batch(drawn, dataset.classes, settings.scale, rng=rng)
    means = update(student, teacher, optimizer, batch)
    if step in (1, updates) or step % 20 == 0:
        print(f"update {step}:", ", ".join(f"{name} {loss:.3g}" for name, loss in means.items()))
