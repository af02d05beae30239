# For compare: harden's recipe beside the same rules with random choices in place of FOL's.
extends: harden
attack: cascade
generators:
  fol-fuzz@by-lot: {steer_by: random}
compare:
  generators: [fol-fuzz, fol-fuzz@by-lot]
  selectors: [converged, random]
  controls: false
  passes: [80000]
  ramp_share: 0.2
  checkpoints: 1
  curve_samples: 100
  seeds: 4
  testing: {share: 0.0}
