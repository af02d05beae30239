# The published experiment: a frozen validation set, one long cycle per round, whole epochs.
protocol: paper
ramp_rounds: 0
keep: 0.1
fol_form: published
learning_rate: 0.001
epochs: 10
max_rounds: 20
generators:
  fol-fuzz:
    fol_weight: 1.0
    fol_form: published
    leave: prediction
    step_rule: raw
    random_start: false
    output: flips
    queue_depth: 3
  fgsm: {random_start: true}
  fgsm+pgd:
    fgsm: {random_start: true}
