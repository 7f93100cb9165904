# jaxinc run detect/kitti-voc-kitchen --data KITTI --data VOC --data KITCHEN --out RUN
# The paper's 300 exemplars are read as those of the two old tasks together.
description: Table 5 of the detection paper, KITTI → VOC → Kitchen
extends: detect/paper
memory: 150
tasks:
  - name: kitti
    rename: {Car: car, Cyclist: cyclist, Pedestrian: pedestrian}
    classes: [car, cyclist, pedestrian]
    settings: {rois: 128}
  - {name: voc, train: trainval, test: test}
  - {name: kitchen, settings: {scale: 800}}
