# For compare: the fuzzers' main options, measured on the validation split.
split: validation
samples: 1000
compare:
  generators:
    [fol-fuzz@1, fol-fuzz@10th, fol-fuzz@100th, adapt@1, adapt@10th, adapt@100th, dlfuzz@1,
     dlfuzz@10th, dlfuzz@100th, deepxplore@1, deepxplore@10th, deepxplore@100th, pgd, pgd@10,
     dlfuzz@often, dlfuzz@rarely, dlfuzz@threshold, deephunter, deephunter@4]
  selectors: [random]
  controls: false
  seeds: 1
  passes: 200000
  checkpoints: 1
  curve_samples: 100
generators:
  fol-fuzz@1: {fol_weight: 1.0}
  fol-fuzz@10th: {fol_weight: 0.1}
  fol-fuzz@100th: {fol_weight: 0.01}
  adapt@1: {neuron_weight: 0.5}
  adapt@10th: {neuron_weight: 0.05}
  adapt@100th: {neuron_weight: 0.005}
  dlfuzz@1: {neuron_weight: 0.5}
  dlfuzz@10th: {neuron_weight: 0.05}
  dlfuzz@100th: {neuron_weight: 0.005}
  deepxplore@1: {neuron_weight: 0.5}
  deepxplore@10th: {neuron_weight: 0.05}
  deepxplore@100th: {neuron_weight: 0.005}
  dlfuzz@often: {neuron_weight: 0.05, strategies: often}
  dlfuzz@rarely: {neuron_weight: 0.05, strategies: rarely}
  dlfuzz@threshold: {neuron_weight: 0.05, strategies: threshold}
  deephunter@4: {mutants: 4}
