# @package _global_
# What each further step of the grouped head gains, where groups differ in their mix alone. C=0 is the empirical head.
defaults:
  - override /data: sites
  - override /head: grouped

calibrate: false # heads are compared by their own outputs, on any data
plots: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data_seed: 0,1,2
      C: 0,1,2,4,16
