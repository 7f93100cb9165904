# jaxinc run detect/kitchen-kitti --data KITCHEN --data KITTI --out RUN
# Table 1: memory=0. Table 6: sampling=random, sampling=hard, or eta=3, 7 or 9.
# Figure 7: sampling=random, and a run for each memory=N.
description: Table 2 of the detection paper, Kitchen → KITTI
extends: detect/paper
memory: 100
tasks:
  - {name: kitchen, settings: {scale: 800}}
  - name: kitti
    rename: {Car: car, Cyclist: cyclist, Pedestrian: pedestrian}
    classes: [car, cyclist, pedestrian]
    settings: {rois: 128}
