plain_sources += files('batched.c', 'kernels.c', 'bytes/pack.c')
kernel_sources += files('blocks.c', 'floats.c', 'narrow.c')
dot_product_sources += files('words.c', 'bytes/rows.c', 'bytes/tile.c')
