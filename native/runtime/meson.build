subdir('mapped_files')
subdir('program')
subdir('threads')
