# The CSV logs are written too. Further keys go to wandb.init.
name: wandb
project: rs_lightning
entity: null
group: null # default: the sweep
tags: null
mode: null # default: online with a login, else offline
