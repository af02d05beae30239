# FOL-Fuzz on the paper's exact Eq. 8, three steps from a new start, with the FOL of each test.
protocol: fresh
corpus: {seeds: 0}
ramp_rounds: 1
selector: be-st
generators:
  fol-fuzz:
    objective: eq8
    fol_weight: 1.0
    fol_form: published
    iterations: 3
    step_size: null
    paced: false
    jitter: true
    feedback: rising
