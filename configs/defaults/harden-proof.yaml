# What robot harden starts from under --attack proof: its usual loop, with bounds in the loss.
extends: harden
class_floor: 0
averaging: 0.998 # Adam's weights drift, so a longer average no longer suits its BatchNorm statistics.
muon: false # Its even steps keep the weights dense, and so the bounds loose.
round_growth: 1.5 # CROWN makes a validation dear.
patience: 10
