project(
  'bytemill',
  version: '0.3.0',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2'],
)

if not add_languages('c', required: false, native: false)
  error('Bytemill needs a C compiler (GCC or Clang). On Debian or Ubuntu: apt-get install build-essential')
endif
cc = meson.get_compiler('c')

subdir('native')

if get_option('python')
  python = import('python').find_installation(pure: false)
  if not python.dependency(required: false).found()
    error('Bytemill needs Python\'s headers. On Debian or Ubuntu: apt-get install python3-dev')
  endif

  # The headers, preprocessed, are the cffi declaration: the API is written once. This one includes the others.
  declarations = custom_target(
    input: 'native/include/bytemill_stages.h',
    output: 'declarations.h',
    depend_files: ['native/include/bytemill.h', 'native/include/bytemill_types.h'],
    command: [cc.cmd_array(), '-E', '-P', '-DBM_DECLARATIONS_ONLY', '@INPUT@', '-o', '@OUTPUT@'],
  )
  binding = custom_target(
    input: [declarations, 'native/include/bytemill_stages.h'],
    output: '_native.c',
    command: [python, '-m', 'cffi.gen_src', 'read-sources', 'bytemill._native', '@INPUT@', '@OUTPUT@'],
  )
  python.extension_module(
    '_native',
    binding,
    dependencies: native_library,
    limited_api: '3.11',
    override_options: ['warning_level=0', 'optimization=1'],
    subdir: 'bytemill',
    install: true,
  )
  install_subdir(
    'service/bytemill',
    install_dir: python.get_install_dir(),
    install_tag: 'python-runtime',
    exclude_directories: ['__pycache__'],
  )
endif
