# The published experiment on SVHN, at its radius of 0.03.
extends: [svhn, paper]
default_eps: {linf: 0.03}
