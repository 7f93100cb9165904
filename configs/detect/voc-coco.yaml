# jaxinc run detect/voc-coco --data VOC --data COCO --out RUN
description: Table 1 of the detection paper, VOC → COCO
extends: detect/paper
tasks:
  - {name: voc, train: trainval, test: test}
  - {name: coco, train: valminusminival2014, test: minival2014, settings: {scale: 800}}
