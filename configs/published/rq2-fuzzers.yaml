# For compare, RobOT's RQ2 on the pools of DeepXplore, DLFuzz and ADAPT.
extends: rq2-attacks
compare:
  generators: [deepxplore, dlfuzz@robot, adapt]
  replay: []
