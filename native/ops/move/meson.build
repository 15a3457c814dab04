plain_sources += files('copy_plan.c', 'fold.c', 'indexing.c', 'iota.c')
kernel_sources += files('copy_kernels.c')
