# jaxinc run detect/voc-10+10 --data VOCdevkit/VOC2007 --out RUN
description: VOC's first 10 classes by name, then the other 10
extends: detect/paper
tasks:
  - {name: old, data: [1], train: trainval, test: test, span: [0, 10]}
  - {name: new, data: [1], train: trainval, test: test, span: [10, 20]}
