plain_sources += files(
  'layout.c',
  'pack.c',
  'plan.c',
  'dense/borders.c',
  'dense/pairs.c',
  'depthwise/balance.c',
  'depthwise/sliding_plan.c',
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
