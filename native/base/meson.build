plain_sources += files(
  'cpu.c',
  'file_map.c',
  'float_mode.c',
  'memory.c',
  'packed.c',
  'plan.c',
  'status.c',
  'thread_pool.c',
)
