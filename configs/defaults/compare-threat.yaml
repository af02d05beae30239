# What robot compare starts from under --threat: harden's recipe, worst-of-10 and random changes.
extends: harden-threat
generators:
  worst-of-k@published: {k: 10, overshoot: 0.0, resume: false}
  worst-of-k@random: {k: 1, overshoot: 0.0, resume: false}
compare:
  ramp_share: 0.2
  testing: {share: 0.1, selectors: [be-st, km-st, deepgini, coverage, random]}
