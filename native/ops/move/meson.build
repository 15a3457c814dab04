plain_sources += files('copy_plan.c', 'fold.c', 'gather.c')
kernel_sources += files('copy_kernels.c')
plain_sources += files('indexing.c', 'iota.c')
