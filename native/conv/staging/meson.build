plain_sources += files('regions.c', 'run.c')
kernel_sources += files('kernels.c')
