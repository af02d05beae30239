# Every design and every kind of metric, on the bundled sample, in a few minutes.
samples: 200
round_seeds: 4096
train: {epochs: 4}
clever: {images: 5}
study:
  models: [lenet1, lenet4, strided-cnn@0.5]
  area_radii: 4
  drtest: {tests: 200}
  growth: {candidates: 300, steps: 2, step_tests: 100}
  contest: {models: [lenet1], tests: 4096}
  hardening: {checkpoints: 3, audit_samples: 30}
