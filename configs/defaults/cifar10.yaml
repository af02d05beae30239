# CIFAR-10 at 8/255, with shifts and flips. Published models stay below a robustness of 0.6.
data: cifar10
default_eps: {linf: 0.03137254901960784, l2: 0.5}
max_accuracy_drop: 0.15
validation_samples: 1000
augment: {shift: 0.1, flip: true}
train:
  architecture: resnet20
  epochs: 100
  decay_at: [0.5, 0.75, 0.9]
  augment: {shift: 0.1, flip: true}
