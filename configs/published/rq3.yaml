# For compare, RobOT's RQ3 and Table V: FOL-Fuzz against ADAPT at 5, 10 and 20 minutes.
protocol: paper
samples: 10000
compare:
  generators: [fol-fuzz, fol-fuzz@released, adapt, pgd]
  selectors: [all]
  seconds: [300, 600, 1200]
  controls: false
