# small/crib with half of its classes and shorter exposures, so that three seeds of every comparison
# fit 2 cores. The rates were chosen with three exposures and two seeds, on other toys (first=200) and
# on a validation share of other CIFAR classes, which agreed: of 0.002, 0.006 and 0.02 for icarl-nd,
# and of 0.001, 0.003 and 0.01 for joint. lwf and icarl-d share icarl-nd's.
extends: small/crib
stream: {classes: 10, repeats: 1}
memory: 50
lr: 0.006
batch_size: 20
random_features: 1024
methods:
  joint: {epochs: 10, lr: 0.003}  # about as many updates as icarl-nd
