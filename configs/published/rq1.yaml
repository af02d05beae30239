# For compare, RobOT's RQ1: the FOL of attacks on models retrained with 5% and 10% of the pool.
protocol: paper
samples: 10000
compare:
  generators: [fgsm+pgd]
  selectors: [random]
  keep: [5%, 10%]
  controls: false
