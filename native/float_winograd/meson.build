plain_sources += files('pack.c', 'plan.c')
kernel_sources += files('kernels.c')
