# @package _global_
data:
  name: table
  _target_: rs_lightning.data.table_source.read_table
  path: ??? # CSV, TSV, Parquet or xlsx
  label: ???
  val_path: null
  test_path: null
  split: null # a column that says train, val or test
  group: null # the column with each row's group, for data.batches=group
  ignore: []
  numeric: []
  categorical: []
  compress_tails: true # take logarithms of a heavy-tailed column's far values
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  sheet: null
  decimal: null # point or comma; null goes by the file's numbers

epochs: auto # 20, or up to 150 where that gives under 1,000 steps
