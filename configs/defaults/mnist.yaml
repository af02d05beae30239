# MNIST and its bundled sample, at the usual radius of 0.3.
data: mnist
default_eps: {linf: 0.3, l2: 2.0}
train:
  architecture: lenet5
  epochs: 10
