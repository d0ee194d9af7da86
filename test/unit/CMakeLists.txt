# SPDX-License-Identifier: LGPL-2.1-or-later
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC sbckpt_internal PkgConfig::CMOCKA)

# Each test_NAME.c is a program. One that has the line "/* Label: threaded */" runs under TSan too.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} test_support)
  add_test(NAME ${name} COMMAND ${name})
  file(STRINGS ${source} threaded REGEX "Label: threaded")
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  if(threaded)
    set_tests_properties(${name} PROPERTIES LABELS threaded)
  endif()
endforeach()
target_link_libraries(test_bisect sbckpt-tools_internal)
target_link_options(test_backend_dir PRIVATE -Wl,--wrap=sb_file_read)
target_link_options(test_lapse PRIVATE -Wl,--wrap=sb_manifest_add)

# The longest start first, so that none of them runs alone at the end.
set_tests_properties(test_capture_busy test_damage test_flips test_model test_pager
                     PROPERTIES COST 100)
