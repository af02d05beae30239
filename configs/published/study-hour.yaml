# Twenty small networks of seven families, on the bundled sample: the study in docs/results/study.md.
samples: 400
round_seeds: 4096
train: {epochs: 4}
study:
  models: [
    lenet1, lenet4, lenet5, lenet1@2, lenet4@0.5, lenet5@0.5, strided-cnn, strided-cnn@0.5,
    lenet1@3, lenet4@1.5, strided-cnn@0.25, svhn-cnn@0.25, svhn-cnn@0.125, cw-cnn@0.25,
    vgg11@0.0625, vgg13@0.0625, vgg16@0.0625, resnet18@0.0625, resnet20@0.25, googlenet12@0.0625,
  ]
  area_radii: 6
  drtest: {tests: 500}
  growth:
    models: [lenet1, lenet4, lenet5, lenet1@2, lenet4@0.5, strided-cnn@0.5]
    candidates: 1200
    steps: 4
    step_tests: 200
  contest: {models: [lenet1, lenet4, lenet5]}
  hardening:
    models: [lenet1, lenet4, lenet5, lenet1@2, lenet4@0.5, lenet5@0.5, strided-cnn, strided-cnn@0.5]
