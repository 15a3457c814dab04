plain_sources += files('json_numbers.c', 'text/unigram.c', 'text/word_pieces.c')
kernel_sources += files('image.c')
