plain_sources += files('plan.c')
kernel_sources += files('kernels.c')
