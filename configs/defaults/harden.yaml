# What robot harden starts from, unless the protocol is paper: a short search, steered by FOL.
protocol: fresh
corpus: {seeds: 2048, feedback: true}
selector: all
batch_size: 32
batch_growth: true
clean_ratio: 0
shuffled_epochs: true
augment: {shift: null, flip: null, phase_in: 16}
muon: true
loss_power: 0.4
mixed_precision: null
averaging: 0.9999
class_floor: 0.5
ramp_rounds: 0.25
round_growth: 1.25
generators:
  fol-fuzz:
    objective: log-odds
    fol_weight: 0.0
    iterations: 1
    step_size: 1.2
    paced: squared
    jitter: false
    feedback: update
  adapt:
    {scope: lineage, visits: 1, iterations: 2, step_size: 1.0, jitter: false, neuron_weight: 0.001}
  dlfuzz: {scope: run, iterations: 2, step_size: 1.0, jitter: false, ranking: step}
  deepxplore: {scope: run, iterations: 2, step_size: 1.0, jitter: false, neuron_weight: 0.005}
