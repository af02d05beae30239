# For compare: harden's rule for a union, the worst of all threats, and a lot, at two budgets.
extends: compare-union
threat: [linf=0.3, l2=2, rotate=20]
generators:
  union@worst: {pixels: {iterations: 2, step_size: 1.0, paced: false}}
compare: {passes: [400000, 800000], seeds: 2, checkpoints: 1, curve_samples: 50}
