plain_sources += files('bands.c', 'crowding.c', 'teams.c', 'thread_pool.c')
