python.install_sources(
  ['__init__.py', '__main__.py', 'compat.py', 'dask.py', 'export.py', 'plot.py', 'py.typed'],
  subdir: 'bonsai',
)
folders = [
  '_cli',
  '_compat',
  '_dask',
  '_data',
  '_estimators',
  '_interop',
  '_io',
  '_objectives',
  '_metrics',
  '_model',
  '_plot',
  '_runtime',
  '_training',
]
foreach folder : folders
  install_subdir(
    folder,
    install_dir: python.get_install_dir() / 'bonsai',
    install_tag: 'python-runtime',
    exclude_directories: '__pycache__',
  )
endforeach
python.install_sources('_core/__init__.py', subdir: 'bonsai/_core')

subdir('_core')
subdir('_cuda')
