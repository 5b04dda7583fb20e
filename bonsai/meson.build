python.install_sources('__init__.py', 'py.typed', subdir: 'bonsai')
foreach folder : ['_data', '_estimators', '_model', '_runtime', '_training']
  install_subdir(
    folder,
    install_dir: python.get_install_dir() / 'bonsai',
    install_tag: 'python-runtime',
    exclude_directories: '__pycache__',
  )
endforeach
python.install_sources('_core/__init__.py', '_core/bundles.py', subdir: 'bonsai/_core')

subdir('_core')
subdir('_cuda')
