# @package _global_
defaults:
  - override /backbone: tabular

data:
  name: table
  _target_: rs_lightning.data.table_source.read_table
  path: ??? # CSV, TSV, xlsx, Parquet, Feather or JSON Lines
  label: ???
  val_path: null
  test_path: null
  split: null # a column that says train, val or test
  group: null # the column with each row's group, which is held out whole; head=grouped learns from it
  ignore: []
  numeric: []
  categorical: []
  dates: [] # columns whose year, month, day, weekday and hour are inputs
  max_categories: 20000 # how many of a column's commonest are told apart
  compress_tails: true # take logarithms of a heavy-tailed column's far values
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  trust_labels: false # true: they are classes, even if they look continuous or like lists
  day_first: null # true or false, for dates such as 01/02/2024; null goes by the file's dates
  header: null # false: there is none, and the columns are named 1, 2, ...; true: believe one that looks like data
  encoding: null # such as cp1251 or shift_jis; null is UTF-8
  sheet: null
  decimal: null # point or comma; null goes by the file's numbers

calibrate: true
epochs: auto # 20, or from 5 to 150 to bring the steps within auto_steps
