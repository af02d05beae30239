# What robot compare starts from under several threats: harden's rule, the worst of all, and a lot.
extends: harden-union
mixed_precision: false
generators:
  union@worst: {rule: worst}
  union@lot: {rule: lot}
compare: {ramp_share: 0.2, curve_samples: 200}
