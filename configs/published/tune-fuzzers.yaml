# For compare: each method's main options, measured on the validation split.
extends: fixed-corpus
split: validation
samples: 400
seed: 20
compare:
  generators:
    [fol-fuzz@1, fol-fuzz@10th, fol-fuzz@100th, fol-fuzz@short, fol-fuzz@two, fol-fuzz@paced,
     adapt@1, adapt@10th, adapt@100th, adapt@short, adapt@two, adapt@run, dlfuzz@1, dlfuzz@10th,
     dlfuzz@100th, dlfuzz@short, dlfuzz@two, dlfuzz@run, deepxplore@1, deepxplore@10th,
     deepxplore@100th, deepxplore@short, deepxplore@two, deepxplore@run, dlfuzz@1-short, pgd@1,
     pgd@short, pgd@long, pgd@two, pgd@plain1, pgd@plain3, pgd@plain]
  selectors: [all]
  controls: false
  seeds: 2
  checkpoints: 1
  curve_samples: 20
  testing: {share: 0.0}
generators:
  fol-fuzz: {objective: eq8, fol_weight: 1.0, paced: false, feedback: rising}
  fol-fuzz@1: {fol_weight: 1, step_size: 1.0}
  fol-fuzz@10th: {fol_weight: 0.1, step_size: 1.0}
  fol-fuzz@100th: {fol_weight: 0.01, step_size: 1.0}
  fol-fuzz@short: {fol_weight: 0.1, step_size: 0.6}
  fol-fuzz@two: {fol_weight: 0.1, step_size: 0.75, iterations: 2, fol_steps: 1}
  fol-fuzz@paced: {fol_weight: 0.1, step_size: 1.0, paced: true}
  adapt@1: {neuron_weight: 0.5, step_size: 1.0}
  adapt@10th: {neuron_weight: 0.05, step_size: 1.0}
  adapt@100th: {neuron_weight: 0.005, step_size: 1.0}
  adapt@short: {neuron_weight: 0.005, step_size: 0.6}
  adapt@two: {neuron_weight: 0.005, step_size: 0.75, iterations: 2}
  adapt@run: {neuron_weight: 0.005, step_size: 1.0, iterations: 2, scope: run}
  dlfuzz@1: {neuron_weight: 0.5, step_size: 1.0}
  dlfuzz@10th: {neuron_weight: 0.05, step_size: 1.0}
  dlfuzz@100th: {neuron_weight: 0.005, step_size: 1.0}
  dlfuzz@short: {neuron_weight: 0.05, step_size: 0.6}
  dlfuzz@two: {neuron_weight: 0.05, step_size: 0.75, iterations: 2}
  dlfuzz@run: {neuron_weight: 0.05, step_size: 1.0, iterations: 2, scope: run}
  deepxplore@1: {neuron_weight: 0.5, step_size: 1.0}
  deepxplore@10th: {neuron_weight: 0.05, step_size: 1.0}
  deepxplore@100th: {neuron_weight: 0.005, step_size: 1.0}
  deepxplore@short: {neuron_weight: 0.005, step_size: 0.6}
  deepxplore@two: {neuron_weight: 0.005, step_size: 0.75, iterations: 2}
  deepxplore@run: {neuron_weight: 0.005, step_size: 1.0, iterations: 2, scope: run}
  dlfuzz@1-short: {neuron_weight: 0.5, step_size: 0.6}
  pgd@1: {step_size: 1.0}
  pgd@short: {step_size: 0.6}
  pgd@long: {step_size: 1.5}
  pgd@two: {steps: 2, step_size: 0.75}
  pgd@plain1: {steps: 1, step_size: 1.5, resume: false}
  pgd@plain3: {steps: 3, step_size: 0.75, resume: false}
