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

vector_sets = {
  'avx2': ['-DDOSTK_AVX2', '-mavx2', '-mfma', '-mbmi', '-mpopcnt'],
  'avx512': ['-DDOSTK_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mbmi', '-mpopcnt'],
}
portable = get_option('portable') or meson.is_cross_build()
instruction_sets = {}
if host_machine.cpu_family() == 'x86_64'
  foreach set, flags : vector_sets
    probe = '#include "sets.h"\nint main(void) { return !HAS_@0@; }'.format(set.to_upper())
    headers = include_directories('dostk' / '_simd')
    if portable or meson.get_compiler('c').run(probe, include_directories: headers).returncode() == 0
      instruction_sets += {set: flags}
    endif
  endforeach
endif
if portable or instruction_sets == {}
  instruction_sets += {'baseline': []}
endif

subdir('dostk')
