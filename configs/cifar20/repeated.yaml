# jaxinc run cifar20/repeated --data tfds:cifar100 --out RUN
# The supplement's C.4 and D.3. It does not name its 20 classes, so the seed draws them.
description: CRIB's 1,000 repeated exposures to 20 CIFAR classes, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
stream:
  classes: 20
  repeats: 50
  images: 100
memory: 400
epochs: 5
batch_size: 100
lr: 0.002
augment: icarl
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
