# jaxinc render toys --out TOYS
# jaxinc run crib/single --data TOYS --out RUN [--method M]
# The methods' defaults are the supplement's table 2 for pretrained networks.
description: CRIB's single exposure to each of 200 toys, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
stream:
  classes: 200
memory: 600
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
