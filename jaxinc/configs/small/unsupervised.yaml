#   jaxinc run small/unsupervised --data TOYS --out RUN
# small/crib without labels, on the same data. docs/results.md has its accuracy.
description: 5 unlabelled exposures to each of 20 rendered toys, ResNet-18 at 64 px; sized for 2 cores
extends: small/crib
stream:
  unsupervised: true
methods:
  # From toys rendered with first=200: jaxinc run small/crib … stream.calibrate=true
  icarl-nd: {threshold: 0.7147}
  ncm: {image_size: 224}  # where their default thresholds were calibrated
  ridge: {image_size: 224}
