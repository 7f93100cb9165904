# jaxinc run detect/coco-voc --data COCO --data VOC --out RUN
# Table 1: memory=0.
description: Table 4 of the detection paper, COCO → VOC
extends: detect/paper
memory: 500
tasks:
  - {name: coco, train: valminusminival2014, test: minival2014, settings: {scale: 800}}
  - {name: voc, train: trainval, test: test}
