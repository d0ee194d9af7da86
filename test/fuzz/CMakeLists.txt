# SPDX-License-Identifier: LGPL-2.1-or-later
# Each fuzz_NAME.c is a libFuzzer program. Other builds only tell clang-tidy how to compile them.
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
set(support fuzz.c memory.c)
if(NOT SBCKPT_FUZZ)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${targets} ${support})
  target_link_libraries(fuzz_sources sbckpt_internal)
  return()
endif()

foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} ${support})
  target_link_libraries(${name} sbckpt_internal)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
