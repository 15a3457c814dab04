plain_sources += files('program.c')
