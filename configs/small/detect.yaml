# jaxinc run small/detect --data FIRST --data SECOND --out RUN [--method M] [memory=20]
# docs/results.md has each method's mAP and time. The settings were chosen on BCCD's validation split.
description: A detection task for each --data, ResNet-18 at 320 px; sized for 2 cores
method: afd
backbone: resnet18
scale: 320
epochs: 4
batch_size: 2
rois: 24
balance: true
test_proposals: 100
memory: 0
