# What robot harden starts from under --threat: each seed's worst change so far, against new draws.
extends: harden
generator: worst-of-k
selector: all
batch_size: 32
generators:
  worst-of-k: {k: 4, near: 0.5}
