# What robot harden starts from, unless the protocol is paper: one resumed step, paced by FOL.
protocol: fresh
corpus: {seeds: 2048, feedback: true}
selector: converged
class_floor: 0.7
averaging: 0.97
batch_size: 26 # Five updates in a cycle.
ramp_rounds: 0.5
generators:
  fol-fuzz:
    objective: log-odds
    fol_weight: 0.0
    iterations: 1
    step_size: 1.0
    paced: true
    jitter: false
    feedback: rank
  adapt: {scope: lineage, iterations: 1, step_size: 0.6, jitter: false}
  dlfuzz: {scope: lineage, iterations: 1, step_size: 0.6, jitter: false, ranking: step}
  deepxplore: {scope: lineage, iterations: 1, step_size: 1.0, jitter: false, neuron_weight: 0.005}
