# The published experiment: a frozen validation set, one long cycle per round, whole epochs.
protocol: paper
ramp_rounds: 0
keep: 0.1
fol_form: published
learning_rate: 0.001
epochs: 10
batch_size: 64
max_rounds: 20
fine_tuning: {warmup: 0, probe_rate: true}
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
  # The authors' released fuzzer, which differs from the paper's text and ignores the radius.
  fol-fuzz@released:
    k: 1
    fol_form: norm
    least_fol: 0.001
    leave: seed
    iterations: 2
    queue_depth: 30
    order: oldest
    bounds: pixels
    max_drift: 0.5
    output: changes
  # 600 steps for each seed stand for the published ten seconds.
  adapt: &adapt_loop
    neurons: 10
    neuron_weight: 0.5
    leave: prediction
    scope: seed
    iterations: 3
    queue_depth: 200
    order: oldest
    restart: true
    step_rule: raw
    step_size: 0.1
    jitter: false
    random_start: false
    bounds: none
    max_drift: 0.5
    output: changes
  deepxplore: *adapt_loop
  dlfuzz:
    neuron_weight: 0.5
    leave: prediction
    iterations: 5
    queue_depth: 200
    order: oldest
    step_rule: rms
    step_size: 0.02
    jitter: false
    random_start: false
    bounds: none
    max_drift: 0.02
    output: changes
  # What the RobOT paper ran under that name: ADAPT's loop with DLFuzz's rules.
  dlfuzz@robot:
    <<: *adapt_loop
    form: adapt
    strategies: [often, rarely, weight]
  deephunter: {picks: 30, output: failures}
