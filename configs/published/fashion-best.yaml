# A long run on all of Fashion-MNIST from a new network, which made the model of this name.
extends: [mnist-strided, fashion-mnist]
target: 0.75
anneal_rounds: 16
ramp_rounds: 2
augment: {flip: true}
train: {epochs: 1}
generators:
  fol-fuzz: {step_size: 0.4}
