# Fashion-MNIST at radius 0.1, where robustness costs about ten points of clean accuracy.
data: fashion-mnist
default_eps: {linf: 0.1, l2: 1.0}
max_accuracy_drop: 0.15
train:
  architecture: lenet5
  epochs: 10
