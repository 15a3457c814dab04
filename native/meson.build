# Built once, with no instruction set flags.
plain_sources = files(
  'base/cpu.c',
  'base/float_mode.c',
  'base/memory.c',
  'base/status.c',
  'base/thread_pool.c',
  'kernels/conv_balance.c',
  'kernels/conv_layout.c',
  'kernels/conv_pack.c',
  'kernels/conv_pairs.c',
  'kernels/float_conv_pack.c',
  'kernels/packed.c',
  'ops/boxes.c',
  'ops/boxes_run.c',
  'ops/conv.c',
  'ops/conv_bands.c',
  'ops/conv_borders.c',
  'ops/conv_patches.c',
  'ops/copy.c',
  'ops/file_map.c',
  'ops/float_conv.c',
  'ops/gather.c',
  'ops/map.c',
  'ops/plan.c',
  'ops/pool.c',
  'ops/program.c',
  'ops/reductions.c',
  'ops/sequence_pool.c',
  'ops/wide_arithmetic.c',
)

# Built once for each instruction set: see kernels/dispatch.h.
kernel_sources = files(
  'kernels/conv_sift.c',
  'kernels/conv_winograd.c',
  'kernels/copy.c',
  'kernels/float_conv.c',
  'kernels/map.c',
  'kernels/pool.c',
  'kernels/reductions.c',
  'kernels/sequence_pool.c',
  'kernels/stage.c',
)

# Also built for VNNI, which has nothing to offer the others.
dot_product_sources = files(
  'kernels/conv_dense.c',
  'kernels/conv_depthwise.c',
  'kernels/conv_finish.c',
  'kernels/conv_grouped.c',
  'kernels/conv_sliding.c',
)

# Each float operation rounds on its own unless it is written as an FMA.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-D_GNU_SOURCE', language: 'c')

isa_flags = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c', '-mbmi', '-mbmi2']
  avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
  isa_flags += {'avx2': avx2, 'avx512': avx512, 'avx512vnni': avx512 + ['-mavx512vnni']}
endif

headers = include_directories('.', 'include')
isa_libraries = []
foreach isa, flags : isa_flags
  isa_libraries += static_library(
    isa,
    isa == 'avx512vnni' ? dot_product_sources : kernel_sources + dot_product_sources,
    c_args: flags + ['-DBM_ISA=' + isa],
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
