# What robot harden starts from under several threats: harden's training, with a corpus for each.
extends: harden
generator: union
validation_samples: 500
