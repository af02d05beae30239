# What robot study starts from: the loop of harden, and searches short enough for two cores.
extends: harden
clever: {images: 10, batches: 10, batch_size: 16, rivals: 3}
coverage: {reference_samples: 2000}
generators:
  deephunter: {mutants: 1, picks: 4}
  pgd: {steps: 10, step_size: 0.25}
