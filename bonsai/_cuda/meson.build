python.install_sources('__init__.py', subdir: 'bonsai/_cuda')

skipped = ''
if get_option('cuda').disabled()
  skipped = 'it was configured with -Dcuda=disabled'
elif host_machine.system() != 'linux' or meson.is_cross_build()
  skipped = 'that needs a native build on Linux'
else
  cpp_command = []
  if add_languages('cpp', required: false, native: false)
    cpp_command = meson.get_compiler('cpp').cmd_array()
  endif
  toolkit = run_command(python, files('find_toolkit.py'), cpp_command, check: false)
  if toolkit.returncode() != 0
    skipped = (toolkit.stdout() + toolkit.stderr()).strip()
  endif
endif

if skipped != ''
  if get_option('cuda').enabled()
    error('The CUDA extension cannot be built, because ' + skipped + '.')
  elif get_option('cuda').auto()
    warning('bonsai is built without GPU support, because ' + skipped + '.')
  endif
  # pip hides the warning, so `show_versions` repeats it.
  configure_file(
    input: 'skipped.py.in',
    output: 'skipped.py',
    configuration: {'REASON': skipped.replace('\\', '/').replace('"', '\'')},
    install_dir: python.get_install_dir() / 'bonsai/_cuda',
    install_tag: 'python-runtime',
  )
  subdir_done()
endif

found = toolkit.stdout().strip().split('\n')
nvcc_version = found[0]
cuda_runtime = found[1]
nvcc = []
foreach index : range(2, found.length())
  nvcc += found[index]
endforeach
message('CUDA ' + nvcc_version + ': ' + ' '.join(nvcc))

if get_option('gpu_arch') != 'all'
  architectures = [get_option('gpu_arch')]
  portable = architectures[0]
else
  # Code for x.y also runs on x.z above it. The driver compiles the PTX for any other newer GPU.
  architectures = ['75', '80', '86', '90']
  portable = '90'
  if nvcc_version.version_compare('>=12.8')
    architectures += ['100', '120']
  endif
endif
nvcc += [
  '-std=c++17',
  '-O3',
  '-DNDEBUG',
  '--fmad=false',
  '-Xcompiler=-ffp-contract=off,-fPIC,-fvisibility=hidden',
  '--expt-relaxed-constexpr',
  '-Xfatbin=-compress-all',
  '-I' + meson.project_source_root() / 'bonsai/_core/include',
  '-gencode=arch=compute_@0@,code=compute_@0@'.format(portable),
]
if nvcc_version.version_compare('>=13') # 12.8 has it too, but not every driver that runs its code
  nvcc += '--compress-mode=size'
endif
foreach architecture : architectures
  nvcc += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
endforeach

kernels = []
foreach name : [
  'categories',
  'concordance',
  'cox',
  'curves',
  'cuts',
  'effects',
  'fit',
  'flat',
  'goss',
  'gradients',
  'histograms',
  'leaf_refit',
  'level',
  'losses',
  'metrics',
  'partition',
  'predict',
  'ranking',
  'runtime',
  'selection',
  'shap',
  'sparse',
  'strips',
  'transfer',
  'two_bytes',
  'vector_leaves',
]
  kernels += custom_target(
    input: name + '.cu',
    output: name + '.o',
    depfile: name + '.d',
    command: [nvcc, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

python.extension_module(
  'cuda_engine',
  ['cuda_engine.pyx', kernels],
  cython_args: cython_arguments,
  cpp_args: ['-ffp-contract=off'],
  link_args: [cuda_runtime, '-ldl', '-lrt', '-pthread'],
  override_options: ['cython_language=cpp', 'cpp_std=c++17'],
  include_directories: core_headers,
  subdir: 'bonsai/_cuda',
  install: true,
)
