# jaxinc render toys --out TOYS
# jaxinc run crib/single-scratch --data TOYS --out RUN [--method M]
# The supplement's table 2 for networks from scratch, where it differs from the methods' defaults.
description: CRIB's single exposure to each of 200 toys, ResNet-34 from scratch at 224 px
method: icarl-nd
backbone: resnet34
pretrained: false
image_size: 224
normalize: mean-image
stream:
  classes: 200
memory: 600
methods:
  icarl-d: &icarl {epochs: 10}
  icarl-nd: *icarl
  e2eil-d: &e2eil {epochs: 15, balance_epochs: 10}
  e2eil-nd: *e2eil
  ncm: &frozen {normalize: imagenet, pretrained: true}
  ridge: *frozen
