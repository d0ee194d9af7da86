/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Saves the devices' state to a volume, and loads it again, through a buffer in
 * memory.  A section that only KVM or a recording has is skipped by a machine
 * that lacks it, so that their checkpoints restore anywhere.  The caller holds
 * the BQL.
 */
#include "qemu/osdep.h"
#include "io/channel-buffer.h"
#include "migration/global_state.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"
#include "migration/vmstate.h"
#include "qemu/units.h"
#include "sbckpt/bytes.h"
#include "sbckpt/capture/arrays.h"
#include "sbckpt/capture/state.h"
#include "sbckpt/machine/vcpu.h"
#include "sbckpt/replay/replay.h"
#include "system/cpus.h"
#include "system/kvm.h"
#include "system/replay.h"

#define STATE_VOLUME "state"
#define STATE_BYTES_USUAL (120 * KiB)
#define STATE_BYTES_MAX (1 * GiB)

GBytes *sbqemu_state_take(sbckpt_error *error)
{
    QIOChannelBuffer *buffer = qio_channel_buffer_new(STATE_BYTES_USUAL);
    QEMUFile *file = qemu_file_new_output(QIO_CHANNEL(buffer));
    GBytes *state = NULL;
    int ret;

    /* Whether a restored guest runs is up to whoever restores it. */
    global_state_store_running();
    vmstate_put_array = sbqemu_array_put;
    ret = qemu_save_device_state(file) ?: qemu_fflush(file);
    vmstate_put_array = NULL;
    if (ret == 0) {
        state = g_bytes_new_take(g_steal_pointer(&buffer->data), buffer->usage);
    } else {
        sbqemu_error_setf(error, -EIO, "a device could not save its state");
    }
    qemu_fclose(file);
    object_unref(buffer);
    return state;
}

int sbqemu_state_save(sbckpt_parts *parts, sbckpt_error *error)
{
    g_autoptr(GBytes) state = sbqemu_state_take(error);

    if (!state) {
        return error->code;
    }
    sbckpt_parts_add_bytes(parts, STATE_VOLUME, g_bytes_get_data(state, NULL),
                           g_bytes_get_size(state));
    return 0;
}

#define VMSTATE_SKIPPED(section, version, bytes) \
    .name = section, .version_id = version, .minimum_version_id = version, \
    .fields = (const VMStateField[]) { \
        VMSTATE_UNUSED(bytes), VMSTATE_END_OF_LIST() \
    }

/* Every KVM machine has one.  A guest that could see it is refused earlier. */
static const VMStateDescription kvmclock_skipped = {
    VMSTATE_SKIPPED("kvmclock", 1, 8),
    .subsections = (const VMStateDescription *const[]) {
        &(const VMStateDescription) {
            VMSTATE_SKIPPED("kvmclock/clock_is_reliable", 1, 1),
        },
        NULL
    },
};

/* A recorded guest's place in its log. */
static const VMStateDescription replay_skipped = {
    VMSTATE_SKIPPED("replay", 3, 61),
};

/* Makes room for the sections that this machine has no device for. */
static bool devices_load(QEMUFile *file, int64_t guest_time_ns)
{
    static char nothing;
    bool loaded;

    if (!kvm_enabled()) {
        vmstate_register(NULL, 0, &kvmclock_skipped, &nothing);
    }
    if (replay_mode == REPLAY_MODE_NONE) {
        vmstate_register(NULL, 0, &replay_skipped, &nothing);
    }
    sbqemu_record_will_load();
    sbqemu_vcpu_will_load(guest_time_ns);
    loaded = qemu_load_device_state(file) == 0;
    sbqemu_vcpu_loaded();
    sbqemu_record_loaded();
    vmstate_unregister(NULL, &kvmclock_skipped, &nothing);
    vmstate_unregister(NULL, &replay_skipped, &nothing);
    return loaded;
}

bool sbqemu_state_load(GBytes *state, int64_t guest_time_ns)
{
    QEMUFile *file = sbqemu_file_open_bytes(state);
    bool loaded = qemu_get_be32(file) == QEMU_VM_FILE_MAGIC &&
                  qemu_get_be32(file) == QEMU_VM_FILE_VERSION;

    if (loaded) {
        cpu_synchronize_all_pre_loadvm();
        loaded = devices_load(file, guest_time_ns);
    }
    qemu_fclose(file);
    return loaded;
}

GBytes *sbqemu_state_read(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    const sbckpt_volume *volume;

    if (sbckpt_snapshot_find_volume(checkpoint, STATE_VOLUME, &volume, NULL) ||
        sbckpt_volume_size(volume) > STATE_BYTES_MAX) {
        sbqemu_error_setf(error, -EBADMSG, "%s has no usable device state",
                          sbckpt_snapshot_get_info(checkpoint)->id);
        return NULL;
    }
    return sbqemu_volume_read_start(volume, STATE_BYTES_MAX, error);
}
