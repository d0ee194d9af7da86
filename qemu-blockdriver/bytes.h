/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Small volumes, read whole so that they can be loaded without the store. */
#ifndef SBCKPT_BYTES_H
#define SBCKPT_BYTES_H

#include <sbckpt.h>

/* Reads no more than @limit bytes.  From any thread. */
GBytes *sbqemu_volume_read_start(const sbckpt_volume *volume, uint64_t limit,
                                 sbckpt_error *error);

/* A migration stream that reads a copy of @bytes. */
QEMUFile *sbqemu_file_open_bytes(GBytes *bytes);

#endif
