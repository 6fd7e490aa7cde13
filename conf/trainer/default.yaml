# Lightning's Trainer arguments. null is Lightning's default, except as noted.
accelerator: null
devices: null # 1
max_epochs: null # epochs
num_sanity_val_steps: null # 0
enable_model_summary: null # false
strategy: null
num_nodes: null
precision: null
logger: null
callbacks: null
fast_dev_run: null
min_epochs: null
max_steps: null
min_steps: null
max_time: null
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
limit_predict_batches: null
overfit_batches: null
val_check_interval: null
check_val_every_n_epoch: null
log_every_n_steps: null
enable_checkpointing: null
enable_progress_bar: null
accumulate_grad_batches: null
gradient_clip_val: null
gradient_clip_algorithm: null
deterministic: null
benchmark: null
inference_mode: null
use_distributed_sampler: null
profiler: null
detect_anomaly: null
barebones: null
plugins: null
sync_batchnorm: null
reload_dataloaders_every_n_epochs: null
default_root_dir: null
enable_autolog_hparams: null
model_registry: null
