# jaxinc run cifar100/icarl --data tfds:cifar100 --out RUN [stream.order=FILE] [stream.validation=0.1]
# iCaRL's own script averages the sigmoid loss over all 100 outputs, at a rate of 2. The sum over
# the known classes at 0.02 gives those classes the same gradient in every step, with the same decay.
description: The standard 10 × 10 protocol of iCaRL, ResNet-32 from scratch at 32 px
method: icarl-d
backbone: resnet32
pretrained: false
image_size: 32
normalize: mean-image
stream:
  order: icarl
  per_step: 10
memory: 2000
epochs: 70
batch_size: 128
reduction: sum
lr: 0.02
weight_decay: 0.002
augment: crop-flip
methods:
  finetune: &softmax {lr: 0.1, weight_decay: 0.0002}
  joint: *softmax
  e2eil-d: &castro
    {epochs: 40, lr: 0.1, balance_epochs: 30, balance_lr: 0.01, weight_decay: 0.0001, augment: e2eil}
  e2eil-nd: *castro
  ncm: &frozen {backbone: resnet18, pretrained: true, image_size: 224, normalize: imagenet}
  ridge: *frozen
