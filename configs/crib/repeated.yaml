# jaxinc render toys --out TOYS --objects 50 --exposures 10
# jaxinc run crib/repeated --data TOYS --out RUN [--method M]
# The methods' defaults are the supplement's table 2 for pretrained networks. The paper also runs
# stream.classes=200.
description: CRIB's 10 repeated exposures to each of 50 toys, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
stream:
  classes: 50
  repeats: 10
memory: 600
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
