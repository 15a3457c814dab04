plain_sources += files('batched.c', 'plan.c')
kernel_sources += files('kernels.c')
