# Adversarial training with PGD-10 (Madry et al., ICLR 2018), in the loop of robot harden.
extends: harden
generator: pgd
corpus: {visits: 1}
generators:
  pgd: {steps: 10, step_size: 0.25}
