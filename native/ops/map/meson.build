plain_sources += files('plan.c', 'quarter_turns.c', 'runner.c')
kernel_sources += files('kernels.c', 'wide_kernels.c')
