# jaxinc run small/detect --data FIRST --data SECOND --out RUN [--method M] [memory=20]
description: A detection task for each --data, ResNet-18 at 320 px; sized for 2 cores
method: afd
backbone: resnet18
scale: 320
memory: 0
