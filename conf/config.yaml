# Later entries win: a data source brings its own recipe, and an experiment overrides both.
defaults:
  - _self_
  - backbone: mlp
  - optimizer: adam
  - scheduler: cosine
  - data: gmm
  - head: responsible
  - trainer: default
  - logger: csv
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

C: 4 # the responsible head's steps per batch; inf solves for the fixed point
batch_size: 128 # over all devices
imbalance: null # largest class over smallest; null leaves the data as it is
seed: 0 # weights, batch order, augmentation
data_seed: 0 # which examples, and their splits
epochs: 20
auto_steps: [1000, inf] # the fewest and the most steps for epochs=auto
lr: 0.003
loss:
  _target_: null # your own, called as loss(logits, target); null is cross-entropy
label_smoothing: 0.0
ignore_index: -100 # the label that your own DataModule gives what is not to count, such as 255
monitor: val/uniform/balanced_accuracy # chooses the tested checkpoint; null tests the last
patience: null # stop after this many validations without a better monitor
objective: null # the validation metric that a search optimises; null is the monitor
continue_from: null # a finished run, whose model this one trains further
calibrate: false # correct the probabilities by the validation rows; true for your own files
refit: false # true trains the saved model anew on all rows, after the test
test_mixes: [] # also score under these ratios, such as [100,1,-100]; a negative one reverses the classes' order
plots: true
confusion: dense # sparse lists only the cells that have examples, for very many classes

# The responsible head's options. A head's file lists those that it `ignores`, so one sweep can cover all heads.
head:
  memory: auto
  persist: true
  init: counts
  gradient: true # false holds the batch's prior constant in the backward pass

data:
  val_fraction: 0.1
  test_fraction: 0.2
  profile: exponential
  test_profile: exponential
  test_imbalance: null
  train_size: null
  val_size: null
  test_size: null
  keep_classes: null
  split_by: null # a column, such as a customer: rows that share a value stay in one split
  split_time: null # a column of times, or true for the file's order: later rows validate and test
  folds: null # for cross-validation
  fold: null # the test set, from 0
  batches: shuffled
  shift: 0
  flip: false
  mixup: null # the alpha of mixup on batches of images, such as 1
  cutmix: null # the same for CutMix; with both, each batch gets one of them
  workers: 2

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: . # each job names its directory by its settings, so a changed sweep finds its finished jobs
  job:
    chdir: false
  help:
    template: |
      Train, evaluate and save a classifier for imbalanced data.

        rs-train head=responsible C=4
        rs-train data=table data.path=claims.csv data.label=outcome
        rs-train -m head=softmax,empirical,responsible seed=0,1,2

      Choose from these groups with group=option:

      $APP_CONFIG_GROUPS
      Change any of these settings with key=value, as in trainer.max_steps=100:

      $CONFIG
      --config-dir DIR adds configs of your own, and --hydra-help lists Hydra's flags.
