# The preset ranking, with each baseline at its best for Fashion-MNIST at radius 0.1.
extends: [ranking, photographs]
generators:
  n-fgsm: {noise: 1.0, step_size: 0.75}
