plain_sources += files('crowding.c', 'thread_pool.c')
