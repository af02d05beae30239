# What robot harden starts from under --threat: the hardest of each seed's worst-of-3 changes.
extends: fixed-corpus
generator: worst-of-k
generators:
  worst-of-k: {k: 3, overshoot: 0.6}
selector: zol
keep: 0.4
corpus: {visits: 2}
radius_factor: 1.15
clean_ratio: 0.1
batch_size: 28 # Two updates in a cycle.
averaging: 0.99
validation_samples: 1000
patience: 10
