plain_sources += files('pack.c', 'plan.c', 'winograd/pack.c', 'winograd/plan.c')
kernel_sources += files('depthwise.c', 'winograd/kernels.c')
