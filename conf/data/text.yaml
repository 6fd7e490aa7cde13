# @package _global_
defaults:
  - override /backbone: huggingface

data:
  name: text
  _target_: rs_lightning.data.table_source.read_text
  path: ??? # CSV, TSV, Parquet or xlsx
  label: ???
  text: text
  val_path: null
  test_path: null
  split: null # a column that says train, val or test
  group: null # the column with each row's group, for data.batches=group
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  sheet: null

epochs: auto # 20, or up to 150 where that gives under 1,000 steps
