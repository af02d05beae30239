# A long run on all of Fashion-MNIST from a new network, which made the model of this name.
extends: fashion-mnist
model: strided-cnn
train: {epochs: 1}
target: 0.75
round_seeds: 131072
anneal_rounds: 22
ramp_rounds: 3
learning_rate: 0.002
batch_size: 64
averaging: 0.999
radius_factor: 1.2
clean_ratio: 0
selector: all
augment: {flip: true}
generators:
  fol-fuzz: {step_size: 0.5}
