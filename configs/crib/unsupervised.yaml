# The supplement's table 3; the paper also runs stream.classes=100, 150 and 200. It gives no
# threshold, and the default is from a smaller network, so calibrate one on other toys first:
#   jaxinc render toys --out OTHER --objects 50 --exposures 10 first=200
#   jaxinc run crib/unsupervised --data OTHER --out C stream.unsupervised=false stream.calibrate=true
#   jaxinc render toys --out TOYS --objects 50 --exposures 10
#   jaxinc run crib/unsupervised --data TOYS --out RUN threshold=T
description: CRIB's 10 unlabelled exposures to each of 50 toys, pretrained ResNet-34 at 224 px
method: icarl-nd
backbone: resnet34
image_size: 224
normalize: mean-image
stream:
  classes: 50
  repeats: 10
  unsupervised: true
memory: 600
epochs: 10
methods:
  ncm: {normalize: imagenet}
  ridge: {normalize: imagenet}
