# The preset unions for photographs, where the worst of all threats needs only one step under a ball.
extends: unions
threat: [linf=8/255, l2=0.5, rotate=20]
mixed_precision: true
generators:
  union@worst: {pixels: {iterations: 1, step_size: 1.2, paced: squared}}
