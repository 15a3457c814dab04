plain_sources += files('word_pieces.c')
