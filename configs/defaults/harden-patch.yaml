# What robot harden starts from under --threat patch: harden's training, on a few steps of patch PGD.
extends: harden
generator: patch-pgd
validation_samples: 1000
round_growth: 1.5 # A validation costs many more passes than under a ball.
