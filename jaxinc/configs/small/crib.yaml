description: 20 rendered toys, 5 exposures each, ResNet-18 at 64 px; sized for 2 cores
method: icarl-nd
backbone: resnet18
image_size: 64
stream:
  classes: 20
  repeats: 5
memory: 240
epochs: 2
batch_size: 64
lr: 0.01
augment: icarl
balance_epochs: 1
