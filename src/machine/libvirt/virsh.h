/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Runs virsh, which finds libvirt as it does for the user: by LIBVIRT_DEFAULT_URI, or else by who
 * that is. Any thread may call it.
 */
#ifndef SB_MACHINE_LIBVIRT_VIRSH_H
#define SB_MACHINE_LIBVIRT_VIRSH_H

#include "util/error.h"

/* `words` ends with NULL. `output` may be NULL, and otherwise gets a text for free(). */
int sb_virsh_run(const char *const *words, char **output, sbckpt_error *error);

#define SB_VIRSH(output, error, ...)                                                               \
    sb_virsh_run((const char *[]){"virsh", "--quiet", __VA_ARGS__, NULL}, output, error)

#endif
