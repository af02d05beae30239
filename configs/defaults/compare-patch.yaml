# What robot compare starts from under --threat patch: harden's recipe, and patches at random places.
extends: harden-patch
mixed_precision: false
generators:
  patch-pgd@anywhere: {places: 1, focus: 0}
compare: {ramp_share: 0.2, curve_samples: 200}
