# jaxinc run small/cifar20 --data CIFAR20 --out RUN [--method M]
# docs/results.md has each method's accuracy and time.
description: 20 classes, one per exposure of 100 images, ResNet-18 at 64 px; sized for 2 cores
method: icarl-nd
backbone: resnet18
image_size: 64
stream:
  classes: 20
  images: 100
memory: 400
epochs: 5
batch_size: 100
lr: 0.002
augment: flip
balance_epochs: 2
methods:
  joint: {lr: 0.01}  # the best of 0.002, 0.01 and 0.03 with stream.validation=0.2
