plain_sources += files('copy_plan.c', 'gather.c')
kernel_sources += files('copy_kernels.c')
