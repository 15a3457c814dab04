plain_sources += files('batched.c', 'dynamic_dense.c', 'dynamic_dense_pack.c', 'narrow_product.c')
kernel_sources += files('batched_kernel.c', 'narrow_product_kernel.c')
dot_product_sources += files('dynamic_dense_tile.c', 'quantize_rows.c')
