plain_sources += files('leases.c', 'mapping.c')
