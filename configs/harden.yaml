# What robot harden starts from, unless the protocol is paper: one step for each seed, resumed.
protocol: fresh
corpus: {seeds: 2048}
averaging: 0.97
batch_size: 32
ramp_rounds: 0.5
generators:
  fol-fuzz: {objective: log-odds, fol_weight: 0.0, iterations: 1, step_size: 1.0}
