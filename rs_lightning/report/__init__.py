"""A sweep's results as a table, curves and a page. Nothing here imports torch, Lightning, Hydra or wandb."""
