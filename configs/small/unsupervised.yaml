#   jaxinc render toys --out TOYS --objects 20 --exposures 5 --frames 40 --test-frames 40 --size 256 turn_frames=16
#   jaxinc run small/unsupervised --data TOYS --out RUN [--method icarl-nd]
# stream.unsupervised=false gives the same learner the labels. docs/results.md has the accuracies.
# Telling a new toy from a known one takes more detail than naming one does, so the frames and the
# network's input are larger than in small/crib. All was chosen on other toys, with first=200.
description: 5 unlabelled exposures to each of 20 rendered toys, ridge on DINOv2 at 140 px; sized for 2 cores
extends: small/crib
method: ridge
image_size: 96
augment: handheld
stream:
  unsupervised: true
methods:
  # The threshold has the best F1 over the other toys.
  ridge: {backbone: dinov2, image_size: 140, random_features: 2048, threshold: 1.3306}
  icarl-nd: {threshold: 1.3055}  # likewise, over their first 75 exposures
