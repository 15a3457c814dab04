plain_sources += files('pack.c', 'plan.c', 'depthwise/plan.c', 'winograd/pack.c', 'winograd/plan.c')
kernel_sources += files('depthwise/tiles.c', 'winograd/kernels.c')
