# For harden, the recipe that compare gives FOL-Fuzz: Eq. 8 at a tenth of its weight, no averaging.
extends: eq8
averaging: 0.0
batch_size: 64
generators:
  fol-fuzz: {fol_weight: 0.1, fol_form: exact}
