# The published experiment on MNIST, at its radius of 0.3.
extends: [mnist, paper]
default_eps: {linf: 0.3}
