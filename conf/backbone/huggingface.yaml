# @package _global_
backbone:
  name: huggingface
  _target_: rs_lightning.backbones.HuggingFace
  model: sentence-transformers/all-MiniLM-L6-v2 # a text or image model, or a folder that holds one
  max_length: 256 # tokens
  prefix: null # put before every text, such as 'query: ' for e5
  image_size: null # the model's own
  frozen: true # false trains the whole network, which wants a lower lr
  l2: null # a cosine last layer where features are cached; a number gives logistic regression with that penalty

monitor: val/trained/nll # a few rare rows would decide balanced accuracy
