# @package _global_
defaults:
  - override /backbone: huggingface

data:
  name: text
  _target_: rs_lightning.data.table_source.read_text
  path: ??? # CSV, TSV, xlsx, Parquet, Feather or JSON Lines
  label: ???
  text: text
  val_path: null
  test_path: null
  split: null # a column that says train, val or test
  group: null # the column with each row's group, which is held out whole; head=grouped learns from it
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  trust_labels: false # true: they are classes, even if they look continuous or like lists
  day_first: null # true or false, for dates such as 01/02/2024; null goes by the file's dates
  header: null # false: there is none, and the columns are named 1, 2, ...; true: believe one that looks like data
  encoding: null # such as cp1251 or shift_jis; null is UTF-8
  sheet: null

calibrate: true
epochs: auto # 20, or up to 150 where that gives under 1,000 steps
