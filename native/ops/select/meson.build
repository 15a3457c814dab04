plain_sources += files('nonzero.c', 'suppression.c', 'unique.c')
