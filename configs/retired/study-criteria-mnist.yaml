# The coverage-criteria paper's grid on MNIST: ten steps of 250 tests, and KMNC with ten sections.
data: mnist
samples: 10000
round_seeds: 60000
coverage: {sections: 10, reference_samples: 10000}
generators:
  cw-l2: {iterations: 1000, search_steps: 5, learning_rate: 0.05, initial_c: 0.01}
  deephunter: {picks: 30}
study:
  models: [lenet1, lenet4, lenet5]
  designs: [growth, contest, criteria]
  retraining_epochs: 5
  growth: {criteria: [nc, kmnc, nbc, random], candidates: 10000, steps: 10, step_tests: 250}
  contest: {tests: 300000}
  criteria: {suites: 10}
