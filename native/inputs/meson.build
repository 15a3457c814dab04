subdir('image')
subdir('json')
subdir('text')
