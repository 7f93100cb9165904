# jaxinc run cifar100/single --data tfds:cifar100 --out RUN
# The supplement's C.3 and D.3. It gives no budget for CIFAR-100; 2,000 is iCaRL's.
description: CRIB's single exposure to each class of CIFAR-100, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
memory: 2000
epochs: 70
batch_size: 100
lr: 0.05
augment: crop-flip
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
