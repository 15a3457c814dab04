plain_sources += files('plan.c', 'taps.c')
kernel_sources += files('kernels.c')
