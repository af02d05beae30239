# For compare, beside RQ1: the FOL of attacks on a model that is robust to new ones.
extends: three-steps
fol_form: published
samples: 10000
compare:
  generators: [pgd]
  selectors: [all]
  seconds: []
  passes: 1000000
  controls: false
