#   jaxinc render toys --out TOYS --objects 20 --exposures 5 --frames 40 --test-frames 40 --size 256 turn_frames=16
#   jaxinc run small/unsupervised --data TOYS --out RUN
# stream.unsupervised=false gives the same learner the labels. docs/results.md has both accuracies.
# Telling a new toy from a known one takes more detail than naming one does, so the frames and the
# network's input are larger than in small/crib. All was chosen on other toys, with first=200.
description: 5 unlabelled exposures to each of 20 rendered toys, ResNet-18 at 96 px; sized for 2 cores
extends: small/crib
image_size: 96
augment: handheld
stream:
  unsupervised: true
methods:
  icarl-nd: {threshold: 1.3055}  # the best F1 over the other toys' first 75 exposures
