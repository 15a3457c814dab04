plain_sources += files(
  'cpu.c',
  'crowding.c',
  'float_mode.c',
  'memory.c',
  'packed.c',
  'plan.c',
  'status.c',
  'thread_pool.c',
)
