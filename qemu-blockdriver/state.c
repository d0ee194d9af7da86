/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "qemu/osdep.h"
#include "io/channel-buffer.h"
#include "migration/global_state.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"
#include "qemu/units.h"
#include "sbckpt/state.h"
#include "system/cpus.h"

#define STATE_VOLUME "state"
#define STATE_BYTES_USUAL (120 * KiB)
#define STATE_BYTES_MAX (1 * GiB)

int sbckpt_state_save(sbckpt_parts *parts, sbckpt_error *error)
{
    QIOChannelBuffer *buffer = qio_channel_buffer_new(STATE_BYTES_USUAL);
    QEMUFile *file = qemu_file_new_output(QIO_CHANNEL(buffer));
    int ret;

    /* Whether a restored guest runs is up to whoever restores it. */
    global_state_store_running();
    ret = qemu_save_device_state(file) ?: qemu_fflush(file);
    if (ret == 0) {
        sbckpt_parts_add_bytes(parts, STATE_VOLUME, buffer->data,
                               buffer->usage);
    }
    qemu_fclose(file);
    object_unref(buffer);
    return ret ? sbckpt_error_setf(error, -EIO,
                                   "a device could not save its state") : 0;
}

static bool stream_load(QIOChannelBuffer *buffer)
{
    QEMUFile *file = qemu_file_new_input(QIO_CHANNEL(buffer));
    bool loaded = qemu_get_be32(file) == QEMU_VM_FILE_MAGIC &&
                  qemu_get_be32(file) == QEMU_VM_FILE_VERSION;

    if (loaded) {
        cpu_synchronize_all_pre_loadvm();
        loaded = qemu_load_device_state(file) == 0;
    }
    qemu_fclose(file);
    return loaded;
}

int sbckpt_state_load(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    const char *id = sbckpt_snapshot_get_info(checkpoint)->id;
    const sbckpt_volume *volume;
    QIOChannelBuffer *buffer;
    int ret;

    if (sbckpt_snapshot_find_volume(checkpoint, STATE_VOLUME, &volume, NULL) ||
        sbckpt_volume_size(volume) > STATE_BYTES_MAX) {
        return sbckpt_error_setf(error, -EBADMSG,
                                 "%s has no usable device state", id);
    }

    buffer = qio_channel_buffer_new(sbckpt_volume_size(volume));
    buffer->usage = buffer->capacity;
    ret = sbckpt_volume_read(volume, 0, buffer->data, buffer->usage, error);
    if (ret == 0 && !stream_load(buffer)) {
        ret = sbckpt_error_setf(error, -ENOEXEC, "%s: this machine's devices "
                                "cannot load the saved state", id);
    }
    object_unref(buffer);
    return ret;
}
