/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading much of a volume, fast and in order. Each function adds what is stored to `data_bytes`.
 */
#ifndef CPSTORE_TRANSFER_H
#define CPSTORE_TRANSFER_H

#include "sink.h"

typedef struct volume_range {
    const sbckpt_volume *volume;
    uint64_t offset, length;
} volume_range;

/* `offset` is in the volume, and starts a page or the range. What is left out is zeros. */
typedef int transfer_fn(void *opaque, uint64_t offset, const uint8_t *data, size_t length);

int transfer_run(cli *c, volume_range range, transfer_fn *on_data, void *opaque,
                 uint64_t *data_bytes);
/* Puts the range at `offset` of the sink. */
int transfer_to_sink(volume_range range, sink *out, uint64_t offset, uint64_t *data_bytes);
/* The whole volume, to a sink of its own. */
int transfer_to_path(cli *c, const sbckpt_volume *volume, const char *path, const char *format,
                     uint64_t *data_bytes);

#endif
