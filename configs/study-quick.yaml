# Every design and every kind of metric, on the bundled sample, in a few minutes.
samples: 300
round_seeds: 4096
train: {epochs: 5}
study:
  models: [lenet1, lenet4, lenet5, strided-cnn]
  drtest: {tests: 300}
  growth: {candidates: 400, steps: 3, step_tests: 100}
  contest: {tests: 4096}
  hardening: {checkpoints: 4, audit_samples: 50}
