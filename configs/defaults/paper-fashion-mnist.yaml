# The published experiment on Fashion-MNIST, at its radius of 0.3.
extends: [fashion-mnist, paper]
default_eps: {linf: 0.3}
