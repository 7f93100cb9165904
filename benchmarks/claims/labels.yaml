# small/crib with half of its classes and shorter exposures, so that three seeds of every comparison
# fit 2 cores. Its rates are kept, and nothing was tuned at this size.
extends: small/crib
stream: {classes: 10, repeats: 1}
memory: 50
batch_size: 20
random_features: 1024
methods:
  joint: {epochs: 10}  # about as many updates as icarl-nd
