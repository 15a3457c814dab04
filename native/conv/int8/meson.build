plain_sources += files(
  'algorithms.c',
  'pack.c',
  'plan.c',
  'dense/borders.c',
  'dense/layout.c',
  'dense/pairs.c',
  'dense/plan.c',
  'depthwise/balance.c',
  'depthwise/layout.c',
  'depthwise/plan.c',
  'depthwise/sliding_plan.c',
  'grouped/algorithm.c',
  'winograd/plan.c',
)
kernel_sources += files('dense/outliers.c', 'winograd/tiles.c')
dot_product_sources += files(
  'epilogue.c',
  'dense/tiles.c',
  'depthwise/sliding_tiles.c',
  'depthwise/tiles.c',
  'grouped/tiles.c',
)
