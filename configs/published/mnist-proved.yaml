# A long run against bounds on all of MNIST, which made the model of this name.
extends: [mnist, fixed-corpus]
model: threshold-cnn
train: {epochs: 1}
target: 0.88
attack: proof
class_floor: 0
round_seeds: 131072
anneal_rounds: 12
ramp_rounds: 0.2
learning_rate: 0.004
averaging: 0.999
bound_share: 0.28
radius_factor: 1.1
validation_samples: 5000
strong_samples: 2000
corpus: {visits: 2}
generators:
  fol-fuzz: {paced: false}
