plain_sources += files('dynamic_dense.c', 'dynamic_dense_pack.c')
dot_product_sources += files('dynamic_dense_tile.c', 'quantize_rows.c')
