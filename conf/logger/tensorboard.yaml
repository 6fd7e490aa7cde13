# The CSV logs are written too.
name: tensorboard
