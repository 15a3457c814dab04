plain_sources += files('arena.c', 'bind.c', 'run.c', 'sizes.c', 'stages.c')
