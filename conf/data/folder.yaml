# @package _global_
defaults:
  - override /backbone: timm

data:
  name: folder
  _target_: rs_lightning.data.folder.read_folder
  path: ??? # a folder per class, or train, val and test folders of those
  val_path: null
  test_path: null
  image_size: 64 # for backbone=cnn and the like; a pretrained backbone uses its own
  pixel_range: null # black and white in images of over 8 bits, such as [0,4095]; null goes by the training images
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  trust_labels: false # true: they are classes, even if they look continuous or like lists

calibrate: true
epochs: auto # 20, or up to 150 where that gives under 1,000 steps
