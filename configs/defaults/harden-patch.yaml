# What robot harden starts from under --threat patch: harden's training, on a few steps of patch PGD.
extends: harden
generator: patch-pgd
validation_samples: 500
