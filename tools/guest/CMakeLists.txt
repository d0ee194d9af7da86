# SPDX-License-Identifier: LGPL-2.1-or-later
# Static, so that it can be copied into any Linux guest. A sanitizer's runtime cannot be.
add_executable(sbckpt-guest sbckpt-guest.c)
if(NOT SBCKPT_SANITIZE)
  target_link_options(sbckpt-guest PRIVATE -static)
endif()
set_target_properties(sbckpt-guest PROPERTIES INSTALL_RPATH "")
install(TARGETS sbckpt-guest)
