# jaxinc run detect/six-tasks --data VOC --data CLIPART --data KITTI --data WATERCOLOR --data COMIC --data KITCHEN --out RUN
# The paper gives no count of exemplars here; each task keeps as many as in table 5.
description: Figure 6 of the detection paper, VOC → Clipart → KITTI → Watercolor → Comic → Kitchen
extends: detect/paper
memory: 150
tasks:
  - {name: voc, train: trainval, test: test}
  - {name: clipart, settings: {batch_size: 8}}
  - name: kitti
    rename: {Car: car, Cyclist: cyclist, Pedestrian: pedestrian}
    classes: [car, cyclist, pedestrian]
    settings: {rois: 128}
  - {name: watercolor, settings: {batch_size: 8}}
  - {name: comic, settings: {batch_size: 8}}
  - {name: kitchen, settings: {scale: 800}}
