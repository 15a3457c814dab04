plain_sources += files('arena.c', 'bind.c', 'loops.c', 'run.c', 'sizes.c')
