# For compare, RobOT's RQ2 on the attack pool, with Tables III and IV.
protocol: paper
samples: 10000
compare:
  generators: [fgsm+pgd]
  selectors: [be-st, km-st, deepgini, random]
  keep: [1%, 10%]
  controls: false
  replay: [deepxplore, dlfuzz@robot, adapt]
