project(
  'bonsai-boost',
  ['c', 'cython'],
  version: '0.2.0',
  meson_version: '>=1.5',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

compiler = meson.get_compiler('c')
if compiler.get_argument_syntax() == 'msvc' or host_machine.system() == 'windows'
  error(
    'bonsai cannot be built with MSVC, or for Windows: it needs POSIX threads and the vector',
    'extensions of gcc or clang. On Windows, install it in WSL 2.',
  )
endif

python = import('python').find_installation(pure: false)
libm = compiler.find_library('m', required: false)
openmp = dependency('openmp', language: 'c', required: false)
if not openmp.found()
  error(
    'bonsai needs a C compiler with OpenMP. Use gcc, or install libomp beside clang:',
    '`brew install libomp` on macOS, `apt install libomp-dev` on Debian.',
  )
endif

# A fused multiply-add rounds once where others round twice, which would change models.
# The other two flags let loops vectorise, and change no result.
add_project_arguments('-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno', language: 'c')

core_headers = include_directories('bonsai/_core/include', 'bonsai/_core/cpu')
cython_arguments = [
  '--include-dir', meson.project_source_root(),
  '-X', 'language_level=3,wraparound=False,initializedcheck=False',
  '-X', 'boundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
  '-X', 'cdivision=True,cpow=True,auto_pickle=False,freethreading_compatible=True',
]

subdir('bonsai')
