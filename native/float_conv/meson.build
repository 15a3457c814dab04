plain_sources += files('depthwise_plan.c', 'fused_plan.c', 'pack.c', 'plan.c')
kernel_sources += files('depthwise_tiles.c', 'tiles.c')
