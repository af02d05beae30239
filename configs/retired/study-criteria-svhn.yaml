# The same on SVHN, with three sizes of one network in place of the paper's three networks.
extends: study-criteria-mnist
data: svhn
study: {models: [svhn-cnn@0.5, svhn-cnn, svhn-cnn@2]}
