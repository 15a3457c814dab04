plain_sources += files('moments.c', 'nearby_squares.c')
kernel_sources += files('kernels.c')
