# What robot study starts from: the loop of harden with BE-ST, and searches short enough for two cores.
extends: harden
selector: be-st
batch_size: 32
class_floor: 0
clever: {images: 10, batches: 10, batch_size: 16, rivals: 3}
coverage: {reference_samples: 2000}
generators:
  fol-fuzz: {paced: false, jitter: true}
  deephunter: {mutants: 1, picks: 4}
  pgd: {steps: 10, step_size: 0.25}
