# DRTest's grid on CIFAR-10, which leaves out the LeNets. It needs a GPU cluster.
extends: study-drtest-mnist
data: cifar10
train: {epochs: 100}
generators:
  cw-l2@low: {initial_c: 0.1}
  cw-l2@middle: {initial_c: 0.2}
  cw-l2@high: {initial_c: 0.3}
study:
  models: [
    vgg11, vgg13, vgg16, vgg19, resnet18, resnet34, resnet50, resnet101,
    googlenet12, googlenet16, googlenet22,
  ]
  drtest:
    attacks: [fgsm, cw-l2@low, cw-l2@middle, cw-l2@high, jsma@09, jsma@10, jsma@11]
    radii: [0.01, 0.02, 0.03]
    tests: 50000
