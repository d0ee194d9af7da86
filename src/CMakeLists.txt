# SPDX-License-Identifier: LGPL-2.1-or-later
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET liblz4 libzstd libxxhash libprotobuf-c sqlite3
                  libcrypto nettle ext2fs)
find_library(RADOS_LIBRARY rados REQUIRED)
pkg_check_modules(TOOLS_LIBS REQUIRED IMPORTED_TARGET jansson libnbd libzstd nettle zlib)
find_program(PROTOC_C protoc-c REQUIRED)

# QEMU needs the files at the top of machine/, so only its folders are in libsbckpt-tools.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE tools_sources CONFIGURE_DEPENDS process/*.c image/*.c machine/*/*.c)
file(GLOB util_sources CONFIGURE_DEPENDS util/*.c)
list(REMOVE_ITEM sources ${tools_sources} ${util_sources})
add_custom_command(
  OUTPUT format.pb-c.c format.pb-c.h
  COMMAND ${PROTOC_C} --c_out=. -I${CMAKE_CURRENT_SOURCE_DIR}/catalog format.proto
  DEPENDS catalog/format.proto)

# Each library has its own hidden copy of util/.
add_library(sbckpt_util OBJECT ${util_sources})
target_include_directories(sbckpt_util PUBLIC . include)
target_compile_definitions(sbckpt_util PRIVATE SB_VERSION="${PROJECT_VERSION}")

# Tests link the static archives, which keep the internal symbols.
add_library(sbckpt_internal STATIC ${sources} format.pb-c.c)
target_include_directories(sbckpt_internal SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(sbckpt_internal PUBLIC sbckpt_util PkgConfig::LIBS ${RADOS_LIBRARY} m
                      Threads::Threads)
add_library(sbckpt-tools_internal STATIC ${tools_sources})
target_link_libraries(sbckpt-tools_internal PUBLIC sbckpt_util PkgConfig::TOOLS_LIBS
                      Threads::Threads)

# A package file finds the rest from its own place, so a prefix can be moved.
file(RELATIVE_PATH includes_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name sbckpt sbckpt-tools)
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/lib${name}.map)
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_internal> $<TARGET_OBJECTS:sbckpt_util>)
  add_library(sbckpt::${name} ALIAS ${name})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_options(${name} PRIVATE -Wl,--version-script=${map})
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                        LINK_DEPENDS ${map})
  install(TARGETS ${name} EXPORT sbckpt INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  configure_file(${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
target_link_libraries(sbckpt PRIVATE PkgConfig::LIBS ${RADOS_LIBRARY} m Threads::Threads)
target_link_libraries(sbckpt-tools PUBLIC sbckpt PRIVATE PkgConfig::TOOLS_LIBS Threads::Threads)
set_target_properties(sbckpt-tools PROPERTIES INSTALL_RPATH "$ORIGIN")
install(DIRECTORY include/ TYPE INCLUDE)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(sbckptConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT sbckpt NAMESPACE sbckpt:: FILE sbckptConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/sbckpt)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/sbckptConfigVersion.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/sbckpt)
