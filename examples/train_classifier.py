"""`train_classifier.py CRIB [BACKBONE]`: a plain Flax training loop on a CRIB render."""

import sys

import optax
from flax import nnx
from jax import Array

from jaxinc.classify import ImageClassifier
from jaxinc.data import crib_dataset

SIZE, BATCH, EPOCHS = 64, 16, 4

folder, backbone = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "resnet18"
train, test = (crib_dataset(folder, split, SIZE) for split in ("train", "test"))
model = ImageClassifier(backbone, train.class_names, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.sgd(0.003, momentum=0.9), wrt=nnx.Param)


@nnx.jit
def update(model: ImageClassifier, optimizer: nnx.Optimizer, pixels: Array, labels: Array) -> Array:
    def loss_fn(model: ImageClassifier) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(pixels), labels).mean()

    loss, grads = nnx.value_and_grad(loss_fn)(model)
    optimizer.update(model, grads)
    return loss


@nnx.jit
def predict(model: ImageClassifier, pixels: Array) -> Array:
    return model(pixels).argmax(1)


batches = train.cache().shuffle(len(train), seed=0).batch(BATCH, drop_remainder=True)
for epoch in range(1, EPOCHS + 1):
    model.train()
    losses = [update(model, optimizer, b["image"], b["label"]) for b in batches.as_numpy_iterator()]
    model.eval()
    scored = test.batch(BATCH).as_numpy_iterator()
    correct = sum((predict(model, b["image"]) == b["label"]).sum() for b in scored)
    print(
        f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}, accuracy {correct / len(test):.1%}"
    )
