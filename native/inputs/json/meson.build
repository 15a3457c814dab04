plain_sources += files('numbers.c')
