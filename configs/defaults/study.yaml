# What robot study starts from: the loop of harden with BE-ST, and searches short enough for two cores.
protocol: fresh
corpus: {seeds: 2048}
averaging: 0.97
ramp_rounds: 0.5
selector: be-st
batch_size: 32
clever: {images: 10, batches: 10, batch_size: 16, rivals: 3}
coverage: {reference_samples: 2000}
fine_tuning: {warmup: 0, probe_rate: true}
generators:
  fol-fuzz: {objective: log-odds, fol_weight: 0.0, iterations: 1, step_size: 1.0}
  deephunter: {mutants: 1, picks: 4}
  pgd: {steps: 10, step_size: 0.25}
