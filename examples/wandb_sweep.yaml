# A search that wandb runs: `wandb sweep examples/wandb_sweep.yaml`, then the `wandb agent` command that it prints.
program: rs-train
method: bayes
run_cap: 20
metric:
  name: val/uniform/balanced_accuracy # never a test score
  goal: maximize
parameters: # any of rs-train's settings and groups
  lr:
    distribution: log_uniform_values
    min: 0.0001
    max: 0.03
  batch_size:
    values: [32, 128]
  head:
    values: [empirical, responsible]
command:
  - ${env}
  - ${program}
  - logger=wandb # add your data's settings here, one to a line
  - ${args_no_hyphens}
