# DRTest's grid on MNIST: 14 networks, and three settings of each attack. It needs a GPU cluster.
data: mnist
samples: 10000
clever: {images: 100, batches: 50, batch_size: 256, rivals: 9}
coverage: {reference_samples: 10000}
train: {epochs: 20}
generators:
  cw-l2: {iterations: 1000, search_steps: 5, learning_rate: 0.05}
  cw-l2@9: {initial_c: 9}
  cw-l2@10: {initial_c: 10}
  cw-l2@11: {initial_c: 11}
  jsma@09: {gamma: 0.09}
  jsma@10: {gamma: 0.1}
  jsma@11: {gamma: 0.11}
study:
  models: [
    lenet1, lenet4, lenet5, vgg11, vgg13, vgg16, vgg19, resnet18, resnet34, resnet50, resnet101,
    googlenet12, googlenet16, googlenet22,
  ]
  designs: [drtest]
  retraining_epochs: 10
  retraining_rate: 0.001
  drtest:
    attacks: [fgsm, cw-l2@9, cw-l2@10, cw-l2@11, jsma@09, jsma@10, jsma@11]
    radii: [0.2, 0.3, 0.4]
    tests: 60000
