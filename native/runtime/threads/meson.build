plain_sources += files('crowding.c', 'teams.c', 'thread_pool.c')
