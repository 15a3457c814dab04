# One descriptor for each instruction set, whose vector operations are in <name>.h. bm_isa_descriptor, in
# include/bytemill_types.h, explains the fields. `features` are both the compiler's names and what base/cpu.c looks
# for in the CPU. Packed weights record a set by its position here, so add new ones at the end.
x86_64_v3 = ['avx2', 'fma', 'f16c', 'bmi', 'bmi2']
x86_64_v4 = x86_64_v3 + ['avx512f', 'avx512bw', 'avx512dq', 'avx512vl']

# The sizes of the tiles, whose sums fill three quarters of the registers at most. A product's tile (gemm/step.h) is
# TILE_ROWS by PANEL_VECTORS. Those of grouped and depthwise int8 convolution are four vectors wide.
small_tiles = {'TILE_ROWS': 6, 'PANEL_VECTORS': 2, 'GROUPED_ROWS': 2, 'DEPTHWISE_ROWS': 2}
large_tiles = {'TILE_ROWS': 6, 'PANEL_VECTORS': 4, 'GROUPED_ROWS': 6, 'DEPTHWISE_ROWS': 4}
arm = {'cpu': 'aarch64', 'lanes': 4, 'registers': 32, 'tiles': large_tiles}

isas = {
  'portable': {'lanes': 4, 'registers': 16, 'tiles': small_tiles, 'dot_depth': 2},
  'avx2': {
    'cpu': 'x86_64', 'features': x86_64_v3,
    'lanes': 8, 'registers': 16, 'tiles': small_tiles, 'dot_depth': 2, 'byte_pairs': true,
  },
  'avx512': {
    'cpu': 'x86_64', 'features': x86_64_v4, 'narrower': 'avx2',
    'lanes': 16, 'registers': 32, 'tiles': large_tiles, 'dot_depth': 2, 'byte_pairs': true, 'byte_masks': true,
  },
  'avx512vnni': {
    'cpu': 'x86_64', 'features': x86_64_v4 + ['avx512vnni'], 'base': 'avx512', 'narrower': 'avx2',
    'lanes': 16, 'registers': 32, 'tiles': large_tiles, 'dot_depth': 4, 'byte_masks': true,
  },
  'avxvnni': {
    'cpu': 'x86_64', 'features': x86_64_v3 + ['avxvnni'], 'base': 'avx2',
    'lanes': 8, 'registers': 16, 'tiles': small_tiles, 'dot_depth': 4,
  },
  'neon': arm + {'tiles': large_tiles + {'GROUPED_ROWS': 4}, 'dot_depth': 2},
  'neondot': arm + {'features': ['dotprod'], 'base': 'neon', 'dot_depth': 4, 'signed_inputs': true},
  'neoni8mm': arm + {
    'features': ['dotprod', 'i8mm'], 'base': 'neon', 'dot_depth': 4, 'signed_inputs': true, 'byte_matrices': true,
  },
}

# The rest hands the descriptors to the C code: to kernels as macros, and to plain code as isa_list.h.
isa_builds = {}
numbers = {}
descriptors = []
built = []
foreach name, given : isas
  isa = {
    'cpu': host_machine.cpu_family(), 'features': [], 'base': name, 'narrower': name,
    'signed_inputs': false, 'byte_pairs': false, 'byte_masks': false, 'byte_matrices': false,
  } + given
  isa += {'panel_vectors': isa['tiles']['PANEL_VECTORS']}
  numbers += {name: descriptors.length()}

  flags = []
  if name in get_option('emulate')
    isa += {'cpu': host_machine.cpu_family(), 'features': []}
    if isa['base'] != name and isa['base'] not in isa_builds
      isa += {'base': 'portable'}
    endif
  elif isa['cpu'] == 'aarch64'
    # Scheduling before registers are allocated would move a tile's loads so early that its sums spill.
    flags += cc.get_supported_arguments('-fno-schedule-insns')
    flags += isa['features'] == [] ? [] : '+'.join(['-march=armv8.2-a'] + isa['features'])
  else
    foreach feature : isa['features']
      flags += '-m' + feature
    endforeach
  endif
  # A compiler that is too old for a set leaves it out.
  is_built = isa['cpu'] == host_machine.cpu_family() and (flags == [] or cc.has_multi_arguments(flags))

  fields = ['.name = "@0@"'.format(name), '.features = "@0@"'.format(' '.join(isa['features']))]
  fields += ['.base = @0@'.format(numbers[isa['base']]), '.narrower = @0@'.format(numbers[isa['narrower']])]
  foreach field : ['lanes', 'panel_vectors', 'dot_depth', 'signed_inputs', 'byte_pairs', 'byte_masks', 'byte_matrices']
    fields += '.@0@ = @1@'.format(field, isa[field])
  endforeach
  descriptors += '{' + ', '.join(fields) + '}'

  if is_built
    built += 'X(@0@, @1@, @2@, __VA_ARGS__)'.format(numbers[name], name, isa['base'])
    flags += [
      '-DBM_ISA=' + name,
      '-DBM_ISA_NUMBER=@0@'.format(numbers[name]),
      '-DVECTOR_BYTES=@0@'.format(4 * isa['lanes']),
      '-DVECTOR_REGISTERS=@0@'.format(isa['registers']),
      '-DDOT_DEPTH=@0@'.format(isa['dot_depth']),
      '-DHAS_SIGNED_INPUTS=@0@'.format(isa['signed_inputs'].to_int()),
      '-DHAS_BYTE_PAIRS=@0@'.format(isa['byte_pairs'].to_int()),
      '-DHAS_BYTE_MASKS=@0@'.format(isa['byte_masks'].to_int()),
      '-DHAS_BYTE_MATRICES=@0@'.format(isa['byte_matrices'].to_int()),
    ]
    foreach size, value : isa['tiles']
      flags += '-D@0@=@1@'.format(size, value)
    endforeach
    if name in get_option('emulate')
      flags += ['-DBM_EMULATED'] + cc.get_supported_arguments('-march=native', '-Wno-psabi')
    endif
    isa_builds += {name: {'flags': flags, 'has_base': isa['base'] != name}}
  endif
endforeach

configure_file(
  output: 'isa_list.h',
  configuration: {'BM_ISA_DESCRIPTORS': ', '.join(descriptors), 'BM_FOR_EACH_BUILT_ISA(X, ...)': ' '.join(built)},
)
plain_sources += files('isa.c')
