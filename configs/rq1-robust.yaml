# For compare, beside RQ1: the FOL of attacks on a model that is robust to new ones.
fol_form: published
samples: 10000
compare:
  generators: [pgd]
  selectors: [all]
  passes: 1000000
  controls: false
