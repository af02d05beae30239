# The coverage-criteria paper's grid on CIFAR-10. It needs a GPU.
extends: study-criteria-mnist
data: cifar10
study: {models: [vgg16, resnet20]}
