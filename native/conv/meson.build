plain_sources += files('plan.c')
subdir('float')
subdir('int8')
subdir('staging')
