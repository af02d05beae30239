# What robot harden starts from under --attack proof: every seed trains, with its bounds and its test.
extends: fixed-corpus
selector: all
clean_ratio: 0
batch_size: 64
round_seeds: 20480
averaging: 0.99
radius_factor: 1.1
patience: 10
proof_seconds: 20
