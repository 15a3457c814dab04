plain_sources += files('prepare.c')
kernel_sources += files('kernels.c')
