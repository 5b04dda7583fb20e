python.install_sources('__init__.py', 'bundles.py', subdir: 'bonsai/_core/cpu')

foreach instruction_set, flags : instruction_sets
  name = 'engine_' + instruction_set
  python.extension_module(
    name,
    'engine.pyx',
    cython_args: cython_arguments + ['--module-name', 'bonsai._core.cpu.' + name],
    c_args: flags + always_inline,
    include_directories: core_headers,
    dependencies: [parallel_loops, libm],
    subdir: 'bonsai/_core/cpu',
    install: true,
  )
endforeach
