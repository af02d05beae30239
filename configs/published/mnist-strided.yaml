# A long run on all of MNIST from a new network, which made the model of this name.
extends: [mnist, fixed-corpus]
model: strided-cnn
train: {epochs: 1}
target: 0.92
confirm: false
class_floor: 0
round_seeds: 131072
anneal_rounds: 19
ramp_rounds: 2.5
learning_rate: 0.002
batch_size: 64
averaging: 0.999
radius_factor: 1.2
# With cross-entropy, Square breaks many images that withstand every gradient attack.
trades_weight: 6
clean_ratio: 0
selector: all
generators:
  fol-fuzz: {iterations: 2, step_size: 0.5, paced: false, jitter: true}
