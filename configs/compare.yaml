# What robot compare starts from: PGD steps as the fuzzers do, which hardens faster than ten steps.
generators:
  pgd: {steps: 3, step_size: 0.6666666666666666}
  pgd@10: {steps: 10, step_size: 0.16666666666666666}
