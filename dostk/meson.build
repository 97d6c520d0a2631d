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
py.extension_module('_cyutility', utility, install: true, subdir: 'dostk/_simd')

foreach source : ['_simd/_cpu', 'hfm/_search', 'networks/_quantize', 'sampling/_lanes/_constants']
  py.extension_module(
    fs.name(source),
    source + '.pyx',
    include_directories: include_directories('_simd'),
    install: true,
    subdir: 'dostk' / fs.parent(source),
  )
endforeach

# FOLDER/NAME.pyx is translated to C once, and compiled once per instruction set, as _simd/FOLDER_NAME_SET.
vector_sources = [
  'ising/_kernels',
  'networks/_general/_kernels',
  'networks/_general/_rowwise/_kernels',
  'networks/_sign/_kernels',
  'rbm/_kernels',
  'systems/_bits',
  'systems/_callback',
  'systems/_marginal',
  'systems/_pairwise',
]
foreach source : vector_sources
  stem = source.underscorify()
  translated = custom_target(
    input: source + '.pyx',
    output: stem + '.c',
    depfile: stem + '.c.dep',
    command: [
      cython, cython_options, '--fast-fail', '--depfile',
      '-I', meson.current_source_dir() / 'sampling' / '_lanes',
      '--module-name', 'dostk._simd.' + stem,
      '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  foreach set, flags : instruction_sets
    name = '@0@_@1@'.format(stem, set)
    py.extension_module(
      name,
      translated,
      # A vector passed to a function that is not inlined takes a detour through memory.
      c_args: flags + [
        '-DCYTHON_INLINE=inline __attribute__((always_inline))',
        '-DPyInit_@0@=PyInit_@1@'.format(stem, name),
      ],
      include_directories: include_directories('_simd', fs.parent(source)),
      install: true,
      subdir: 'dostk' / '_simd',
    )
  endforeach
endforeach
