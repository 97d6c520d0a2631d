# Python files are installed by folder, so a new module cannot be left out of the wheel.
install_subdir(
  meson.current_source_dir(),
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: ['meson.build'],
)

# Cython's memoryview support, compiled once and shared by all extensions.
utility = custom_target(
  output: '_cyutility.c',
  command: [cython, '-3', '--fast-fail', '--generate-shared=@OUTPUT@'],
)
py.extension_module('_cyutility', utility, install: true, subdir: 'dostk/_core')

scalar_modules = {'_cpu': '_core', '_quantize': 'dos', '_search': 'hfm'}
foreach name, package : scalar_modules
  py.extension_module(name, package / name + '.pyx', install: true, subdir: 'dostk' / package)
endforeach

# PACKAGE/_kernels.pyx is built once per instruction set, as _PACKAGE_SET.
vector_packages = ['dos', 'ising', 'rbm']
foreach package : vector_packages
  foreach set, flags : instruction_sets
    name = '_@0@_@1@'.format(package, set)
    py.extension_module(
      name,
      fs.copyfile(package / '_kernels.pyx', name + '.pyx'),
      cython_args: ['-I', meson.current_source_dir() / package],
      # A vector passed to a function that is not inlined takes a detour through memory.
      c_args: flags + ['-DCYTHON_INLINE=inline __attribute__((always_inline))'],
      include_directories: include_directories('_core'),
      install: true,
      subdir: 'dostk' / package,
    )
  endforeach
endforeach
