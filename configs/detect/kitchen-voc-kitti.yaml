# jaxinc run detect/kitchen-voc-kitti --data KITCHEN --data VOC --data KITTI --out RUN
# The paper's 300 exemplars are read as those of the two old tasks together.
description: Table 5 of the detection paper, Kitchen → VOC → KITTI
extends: detect/paper
memory: 150
tasks:
  - {name: kitchen, settings: {scale: 800}}
  - {name: voc, train: trainval, test: test}
  - name: kitti
    rename: {Car: car, Cyclist: cyclist, Pedestrian: pedestrian}
    classes: [car, cyclist, pedestrian]
    settings: {rois: 128}
