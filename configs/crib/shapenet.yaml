# jaxinc render SHAPENET --out DATA --objects 20 backgrounds=4 clutter=20
# jaxinc run crib/shapenet --data DATA --out RUN
# The supplement's C.2. Each exposure shows a new instance of a category, and the test views are of
# 15 other instances. The paper does not name its categories, so the render takes the first 20.
description: CRIB's 25 instances of each of 20 ShapeNet categories, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
stream:
  classes: 20
  repeats: 25
memory: 1500
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
