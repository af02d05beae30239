# The published experiment on CIFAR-10, at its radius of 0.01.
extends: [cifar10, paper]
default_eps: {linf: 0.01}
learning_rate: 0.0001
epochs: 40
