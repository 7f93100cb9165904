#   jaxinc render toys --out TOYS --objects 20 --exposures 5 --frames 40 --test-frames 40 --size 128 turn_frames=16 samples=8
#   jaxinc run small/crib --data TOYS --out RUN [--method M]
# docs/results.md has the accuracies. The rates were chosen on other toys, with first=200.
description: 5 exposures to each of 20 rendered toys, ResNet-18 at 64 px; sized for 2 cores
method: icarl-nd
backbone: resnet18
image_size: 64
stream:
  classes: 20
  repeats: 5
memory: 240  # 12 for each object, as in the paper's repeated exposures
epochs: 2
batch_size: 40
lr: 0.006  # the better of 0.003 and 0.006 for icarl-nd
reduction: sum
augment: icarl
balance_epochs: 1
methods:
  # As many updates as icarl-nd, at the better of 0.003 and 0.01.
  joint: {epochs: 16, lr: 0.003}
