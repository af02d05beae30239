# Release 1's comparison: three steps from a new start for every method, without corpus or averaging.
extends: [fixed-corpus, eq8]
averaging: 0.0
class_floor: 0.0
batch_size: 64
fine_tuning: {warmup: 0, probe_rate: true}
generators:
  fol-fuzz: {fol_weight: 0.1, fol_form: exact}
  adapt: {scope: run, iterations: 3, step_size: null, jitter: true, neuron_weight: 0.005}
  dlfuzz:
    {scope: run, iterations: 3, step_size: null, jitter: true, neuron_weight: 0.05, ranking: chain}
  deepxplore: {scope: run, iterations: 3, step_size: null, jitter: true, neuron_weight: 0.5}
  pgd: {steps: 3, step_size: 0.6666666666666666}
compare:
  generators: [fol-fuzz, adapt, dlfuzz]
  seconds: [20]
  ramp_share: 0.25
  cascade_samples: 0
  testing: {share: 0.0}
