plain_sources += files('cpu.c', 'float_mode.c', 'memory.c', 'offsets.c', 'operator.c', 'packed.c', 'plan.c', 'status.c')
