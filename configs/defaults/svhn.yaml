# SVHN at 8/255. Digits are never mirrored.
data: svhn
default_eps: {linf: 0.03137254901960784, l2: 0.5}
max_accuracy_drop: 0.1
train:
  architecture: lenet5
  epochs: 20
