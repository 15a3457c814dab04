plain_sources += files('plan.c', 'wide_arithmetic.c')
kernel_sources += files('kernels.c')
