# What robot harden starts from under several threats: harden's training, with a corpus for each.
extends: harden
generator: union
validation_samples: 1000
round_growth: 1.5 # A validation costs many more passes than under a ball.
