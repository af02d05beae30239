# For compare, beside RQ1: the FOL of attacks on a model that is robust to new ones.
extends: fixed-corpus
fol_form: published
samples: 10000
corpus: {seeds: 0}
ramp_rounds: 1
batch_size: 64
averaging: 0.0
class_floor: 0.0
fine_tuning: {warmup: 0, probe_rate: true}
generators:
  pgd: {steps: 3, step_size: 0.6666666666666666}
compare:
  generators: [pgd]
  selectors: [all]
  passes: 1000000
  controls: false
  ramp_share: 0.25
  cascade_samples: 0
  testing: {share: 0.0}
