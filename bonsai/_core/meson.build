# With gcc and clang, a prange runs on bonsai's own threads. Other compilers use their runtime's.
parallel_loops = openmp
if compiler.get_id() in ['gcc', 'clang']
  parallel_loops = declare_dependency(
    dependencies: openmp.partial_dependency(compile_args: true),
    link_with: static_library(
      'loops',
      'threads/@0@_loops.c'.format(compiler.get_id()),
      dependencies: python.dependency(),
      gnu_symbol_visibility: 'hidden',
    ),
  )
endif
python.extension_module(
  'machine',
  ['machine.pyx', 'threads/team.c'],
  cython_args: cython_arguments,
  dependencies: [openmp, dependency('threads')],
  subdir: 'bonsai/_core',
  install: true,
)
python.install_sources('machine.pyi', subdir: 'bonsai/_core')

core_modules = [
  'arrow',
  'binning',
  'categories',
  'cluster_engine',
  'coding',
  'counting',
  'curves',
  'cutting',
  'dense_grower',
  'draws',
  'engine',
  'exact',
  'few_rows',
  'grower',
  'leaf_refit',
  'matrix',
  'oblivious_grower',
  'predict',
  'rounds',
  'row_predict',
  'shap',
  'sparse_layout',
  'sparse_predict',
  'survival',
  'tree_log',
]
foreach name : core_modules
  python.extension_module(
    name,
    name + '.pyx',
    cython_args: cython_arguments,
    include_directories: core_headers,
    dependencies: [parallel_loops, libm],
    subdir: 'bonsai/_core',
    install: true,
  )
  python.install_sources(name + '.pyi', subdir: 'bonsai/_core')
endforeach
python.install_sources('interfaces.pyi', subdir: 'bonsai/_core')

# machine.pyx tests the processor for the same features.
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mbmi', '-mbmi2', '-mpopcnt']
  instruction_sets += {
    'avx2': avx2,
    'avx512': avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl'],
  }
endif
# The kernels are specialised by inlining them with constant arguments. This needs Cython 3.3:
# before it, some of Cython's own inline helpers are recursive.
always_inline = ['-DCYTHON_INLINE=inline __attribute__((always_inline))']
foreach module : ['byte_predict', 'evaluation', 'ranking', 'vector_leaves']
  foreach instruction_set, flags : instruction_sets
    name = module + '_' + instruction_set
    python.extension_module(
      name,
      module + '.pyx',
      cython_args: cython_arguments + ['--module-name', 'bonsai._core.' + name],
      c_args: flags + always_inline,
      include_directories: core_headers,
      dependencies: [parallel_loops, libm],
      subdir: 'bonsai/_core',
      install: true,
    )
  endforeach
endforeach

subdir('cpu')
