# A long run on all of MNIST from a new network, which made the model of this name.
extends: [mnist, fixed-corpus]
model: threshold-cnn
train: {epochs: 1}
target: 0.92
confirm: false
class_floor: 0
round_seeds: 131072
anneal_rounds: 15
ramp_rounds: 0.3
learning_rate: 0.003
batch_size: 64
averaging: 0.999
radius_factor: 1.15
clean_ratio: 0
selector: all
augment: {shift: 0.04} # Without it, validation stops improving half way.
# Two full steps from a new start: behind the threshold, the worst points are corners.
corpus: {seeds: 0, feedback: false}
generators:
  fol-fuzz: {iterations: 2, step_size: 1.0, paced: false, jitter: true}
