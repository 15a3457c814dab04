plain_sources += files('axis_plan.c', 'plan.c', 'top.c')
kernel_sources += files('axis_kernels.c', 'kernels.c', 'softmax_kernels.c')
