# SPDX-License-Identifier: LGPL-2.1-or-later
pkg_check_modules(CPSTORE_LIBS REQUIRED IMPORTED_TARGET jansson libnbd)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(cpstore ${sources})
target_link_libraries(cpstore sbckpt PkgConfig::CPSTORE_LIBS Threads::Threads)
install(TARGETS cpstore)
