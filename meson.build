project(
  'dostk',
  'c',
  'cython',
  meson_version: '>=1.2',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

fs = import('fs')
py = import('python').find_installation(pure: false)
cython = find_program(meson.get_compiler('cython').cmd_array()[0])

# Without fused multiply-adds, every instruction set rounds alike and gives the same result.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'c')
# Without binding and auto_pickle, there is a quarter less of Python's glue to compile.
cython_options = [
  '-I', meson.project_source_root() / 'dostk' / '_simd',
  '--shared=dostk._simd._cyutility',
  '-X', 'language_level=3,boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False',
  '-X', 'binding=False,auto_pickle=False',
]
add_project_arguments(cython_options, language: 'cython')

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-DDOSTK_AVX2', '-mavx2', '-mfma', '-mbmi', '-mpopcnt'],
    'avx512': ['-DDOSTK_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mbmi', '-mpopcnt'],
  }
endif

subdir('dostk')
