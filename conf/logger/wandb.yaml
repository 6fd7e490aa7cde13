# The CSV logs are written too. null leaves a key to wandb's own settings. Further keys go to wandb.init.
name: wandb
project: null # else rs_lightning
entity: null
group: null # else the sweep
tags: null
mode: null # else online with a login, and offline without
