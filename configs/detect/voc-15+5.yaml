# jaxinc run detect/voc-15+5 --data VOCdevkit/VOC2007 --out RUN
description: VOC's first 15 classes by name, then the other 5
extends: detect/paper
tasks:
  - {name: old, data: [1], train: trainval, test: test, span: [0, 15]}
  - {name: new, data: [1], train: trainval, test: test, span: [15, 20]}
