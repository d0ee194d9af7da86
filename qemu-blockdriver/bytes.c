/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "qemu/osdep.h"
#include "io/channel-buffer.h"
#include "migration/qemu-file.h"
#include "sbckpt/bytes.h"

GBytes *sbqemu_volume_read_start(const sbckpt_volume *volume, uint64_t limit,
                                 sbckpt_error *error)
{
    size_t size = MIN(sbckpt_volume_size(volume), limit);
    g_autofree void *data = g_malloc(size);

    if (sbckpt_volume_read(volume, 0, data, size, error) < 0) {
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&data), size);
}

QEMUFile *sbqemu_file_open_bytes(GBytes *bytes)
{
    g_autoptr(QIOChannelBuffer) buffer = qio_channel_buffer_new(0);

    buffer->data = g_bytes_unref_to_data(g_bytes_ref(bytes), &buffer->usage);
    buffer->capacity = buffer->usage;
    return qemu_file_new_input(QIO_CHANNEL(buffer));
}
