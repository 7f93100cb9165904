# jaxinc run detect/voc-19+1 --data VOCdevkit/VOC2007 --out RUN
description: VOC's first 19 classes by name, then the other one
extends: detect/paper
tasks:
  - {name: old, data: [1], train: trainval, test: test, span: [0, 19]}
  - {name: new, data: [1], train: trainval, test: test, span: [19, 20]}
