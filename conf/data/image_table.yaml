# @package _global_
defaults:
  - override /backbone: timm

data:
  name: image_table
  _target_: rs_lightning.data.image_table.read_image_table
  path: ??? # a table, as for data=table
  label: ???
  image: image # the column of paths
  root: null # the folder that the paths start from; null is the table's own
  val_path: null
  test_path: null
  split: null # a column that says train, val or test
  group: null # the column with each row's group, which is held out whole; head=grouped learns from it
  image_size: 64 # for backbone=cnn and the like; a pretrained backbone uses its own
  pixel_range: null # black and white in images of over 8 bits, such as [0,4095]; null goes by the training images
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  trust_labels: false # true: they are classes, even if they look continuous or like lists
  day_first: null # whether 01/02/2024 in data.split_time is in February; null goes by the other dates
  sheet: null
  encoding: null # such as cp1251 or shift_jis; null is UTF-8
  header: null # false names the columns 1, 2 and so on

calibrate: true
epochs: auto # 20, or up to 150 where that gives under 1,000 steps
