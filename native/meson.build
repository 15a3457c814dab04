# Each float operation rounds on its own unless it is written as an FMA.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-D_GNU_SOURCE', language: 'c')

# Each folder's meson.build adds its files to these lists. simd/isa.h says how plain code finds a kernel.
plain_sources = []       # compiled once, to run on any CPU: packing and plans
kernel_sources = []      # compiled for each instruction set that has no base
dot_product_sources = [] # kernels that use vi_dot on bytes, compiled for every instruction set

subdir('attention')
subdir('base')
subdir('conv')
subdir('gemm')
subdir('inputs')
subdir('ops')
subdir('runtime')
subdir('simd')

headers = include_directories('.', 'include')
isa_libraries = []
foreach name, build : isa_builds
  isa_libraries += static_library(
    name,
    build['has_base'] ? dot_product_sources : dot_product_sources + kernel_sources,
    c_args: build['flags'],
    include_directories: headers,
    gnu_symbol_visibility: 'hidden',
    # Loops are unrolled by hand; -O3 would only copy the tiles again.
    override_options: ['optimization=2'],
  )
endforeach

system_libraries = [dependency('threads'), cc.find_library('m', required: false)]
native_library = declare_dependency(
  link_with: static_library(
    'bytemill',
    plain_sources,
    link_whole: isa_libraries,
    include_directories: headers,
    dependencies: system_libraries,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: headers,
  dependencies: system_libraries,
)
