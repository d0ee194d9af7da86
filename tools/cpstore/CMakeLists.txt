# SPDX-License-Identifier: LGPL-2.1-or-later
pkg_check_modules(CPSTORE_LIBS REQUIRED IMPORTED_TARGET jansson libnbd libevent)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(cpstore ${sources})
target_link_libraries(cpstore sbckpt PkgConfig::CPSTORE_LIBS Threads::Threads)
install(TARGETS cpstore)

configure_file(sbckpt-agent@.service.in sbckpt-agent@.service @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/sbckpt-agent@.service DESTINATION lib/systemd/system)
