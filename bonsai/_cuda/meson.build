python.install_sources('__init__.py', subdir: 'bonsai/_cuda')

if not add_languages('cuda', 'cpp', required: get_option('cuda'), native: false)
  subdir_done()
endif

has_recent_nvcc = meson.get_compiler('cuda').version().version_compare('>=12')
if not get_option('cuda').require(has_recent_nvcc, error_message: 'needs nvcc 12').allowed()
  warning('This nvcc is older than 12, so bonsai is built without GPU support.')
  subdir_done()
endif

if get_option('gpu_arch') != 'all'
  architectures = [get_option('gpu_arch')]
  portable = architectures[0]
else
  # Code for x.y also runs on x.z above it. The driver compiles the PTX for any other newer GPU.
  architectures = ['75', '80', '86', '90']
  portable = '90'
  if meson.get_compiler('cuda').version().version_compare('>=12.8')
    architectures += ['100', '120']
  endif
endif
nvcc_arguments = [
  '--fmad=false',
  '-Xcompiler=-ffp-contract=off',
  '--expt-relaxed-constexpr',
  '-gencode=arch=compute_@0@,code=compute_@0@'.format(portable),
]
foreach architecture : architectures
  nvcc_arguments += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
endforeach

python.extension_module(
  'cuda_engine',
  [
    'cuda_engine.pyx',
    'categories.cu',
    'cuts.cu',
    'fit.cu',
    'flat.cu',
    'gradients.cu',
    'histograms.cu',
    'level.cu',
    'losses.cu',
    'partition.cu',
    'predict.cu',
    'runtime.cu',
    'shap.cu',
    'transfer.cu',
  ],
  cython_args: cython_arguments,
  cuda_args: nvcc_arguments,
  cpp_args: ['-ffp-contract=off'],
  override_options: ['cython_language=cpp', 'cpp_std=c++17', 'cuda_std=c++17'],
  include_directories: core_headers,
  dependencies: dependency('cuda', static: true),
  subdir: 'bonsai/_cuda',
  install: true,
)
