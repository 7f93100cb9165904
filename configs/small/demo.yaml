# jaxinc demo runs this on the bundled sample.
description: Two exposures to each of 8 rendered toys, ResNet-18 at 64 px; what `jaxinc demo` runs
method: icarl-nd
backbone: resnet18
image_size: 64
stream:
  classes: 8
  repeats: 2
memory: 80
epochs: 2
batch_size: 40
lr: 0.003
augment: flip
