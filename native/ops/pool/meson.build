plain_sources += files('indices.c', 'plan.c')
kernel_sources += files('kernels.c')
