# jaxinc run small/cifar100 --data CIFAR100 --out RUN [--method M]
# docs/results.md has the accuracy and time.
description: 10 classes per step in iCaRL's order, ResNet-18 at 128 px; sized for 2 cores
method: ridge
backbone: resnet18
image_size: 128
stream:
  order: icarl
  per_step: 10
memory: 1000
epochs: 2
batch_size: 100
lr: 0.002
augment: flip
balance_epochs: 1
