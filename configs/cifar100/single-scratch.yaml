# jaxinc run cifar100/single-scratch --data tfds:cifar100 --out RUN
# The supplement's C.3 and D.3. It gives no budget for CIFAR-100; 2,000 is iCaRL's.
description: CRIB's single exposure to each class of CIFAR-100, ResNet-34 from scratch at 224 px
method: icarl-nd
backbone: resnet34
pretrained: false
image_size: 224
normalize: mean-image
memory: 2000
epochs: 70
batch_size: 100
lr: 0.2
augment: crop-flip
methods:
  ncm: {normalize: imagenet, pretrained: true}
  ridge: {normalize: imagenet, pretrained: true}
