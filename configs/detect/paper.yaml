# Section 5 of Liu et al., with the defaults of the faster-rcnn.pytorch code that it builds on.
description: The detection paper's settings, SE-ResNet-50 at 600 px, with a task for each --data
method: afd
backbone: seresnet50
anchors: [64, 128, 256, 512]
scale: 600
border_anchors: false
candidates: 12000
proposals: 2000
rois: 256
box_knee: 1
epochs: 24  # its 12, each of which holds every image and its mirror image
batch_size: 16
warmup: 0
clip: null
memory: 0
exemplar_batch: 4  # not stated; a quarter of the batch
top_down: own
lwf_rois: [300, 128, 64]
test_candidates: 6000
nms: 0.3
ap: 11-point
methods:
  afd: {distil: 1e-4}
  afd-bu: {distil: 1e-4}
  afd-td: {distil: 1e-4}
  feature: {distil: 1e-4}
  lwf: {distil: 1}
