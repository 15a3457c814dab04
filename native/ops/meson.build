kernel_sources += files(
  'map/kernels.c', 'map/wide_kernels.c',
  'move/copy.c',
  'norm/moments.c', 'norm/nearby_squares.c', 'norm/rows.c',
  'pool/bags.c', 'pool/sequences.c', 'pool/windows.c',
  'recurrent/cells.c',
  'reduce/axis_kernels.c', 'reduce/extent.c', 'reduce/softmax.c',
  'resize/resize.c',
  'sample/boxes.c', 'sample/grid.c',
)
plain_sources += files(
  'map/plan.c', 'map/quarter_turns.c', 'map/runner.c',
  'move/fold.c', 'move/indexing.c', 'move/iota.c',
  'pool/indices.c',
  'recurrent/plan.c',
  'reduce/axis_plan.c', 'reduce/top.c',
  'resize/taps.c',
  'select/nonzero.c', 'select/suppression.c', 'select/unique.c',
)
