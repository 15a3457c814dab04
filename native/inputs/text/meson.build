plain_sources += files('unigram.c', 'word_pieces.c')
