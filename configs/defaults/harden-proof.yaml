# What robot harden starts from under --attack proof: its usual loop, with bounds in the loss.
extends: harden
class_floor: 0
muon: false # Its even steps keep the weights dense, and so the bounds loose.
round_growth: 1.5 # CROWN makes a validation dear.
patience: 10
