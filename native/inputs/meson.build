subdir('image')
subdir('json')
