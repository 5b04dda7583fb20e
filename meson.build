project(
  'bonsai-boost',
  ['c', 'cython'],
  version: '0.2.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

python = import('python').find_installation(pure: false)
compiler = meson.get_compiler('c')
libm = compiler.find_library('m', required: false)
openmp = dependency('openmp', language: 'c', required: false)
if not openmp.found()
  error('bonsai needs a C compiler with OpenMP: use gcc, or install libomp beside clang.')
endif

# A fused multiply-add rounds once where others round twice, which would change models.
# The other two flags let loops vectorise, and change no result.
add_project_arguments('-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno', language: 'c')

core_headers = include_directories('bonsai/_core/include', 'bonsai/_core/cpu')
cython_arguments = [
  '--include-dir', meson.project_source_root(),
  '-X', 'language_level=3,wraparound=False,initializedcheck=False',
  '-X', 'boundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
  '-X', 'cdivision=True,cpow=True,auto_pickle=False',
]

subdir('bonsai')
