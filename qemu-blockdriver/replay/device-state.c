/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps what a replay needs of a device and QEMU's migration stream leaves out.
 * It has a volume of its own, which only a replay loads, after the stream.  The
 * volume has each state's name and then its fields, in an order that the
 * guest's view of the machine decides.  The caller holds the BQL.
 */
#include "qemu/osdep.h"
#include "hw/ide/pci.h"
#include "hw/virtio/virtio-rng.h"
#include "io/channel-buffer.h"
#include "migration/qemu-file.h"
#include "migration/vmstate.h"
#include "qemu/units.h"
#include "sbckpt/bytes.h"
#include "sbckpt/replay/internal.h"

#define VOLUME "replay-state"
#define VOLUME_BYTES_USUAL (16 * KiB)
#define VOLUME_BYTES_MAX (16 * MiB)

#define CD_RAW_SECTOR_BYTES 2352

typedef struct State {
    const VMStateDescription *vmsd;
    void *opaque;
} State;

static int cd_check(void *opaque, int version_id)
{
    IDEState *s = opaque;

    return s->io_buffer_index < 0 ||
           s->io_buffer_index > s->io_buffer_total_len ||
           s->cd_sector_size < 0 ||
           s->cd_sector_size > CD_RAW_SECTOR_BYTES ? -EINVAL : 0;
}

/* How far the guest has read a reply. */
static const VMStateDescription vmstate_cd = {
    .name = "ide-cd",
    .post_load = cd_check,
    .fields = (const VMStateField[]) {
        VMSTATE_INT32(lba, IDEState),
        VMSTATE_INT32(cd_sector_size, IDEState),
        VMSTATE_INT32(io_buffer_index, IDEState),
        VMSTATE_END_OF_LIST()
    }
};

static const VMStateDescription vmstate_rng = {
    .name = "virtio-rng",
    .fields = (const VMStateField[]) {
        VMSTATE_TIMER_PTR(rate_limit_timer, VirtIORNG),
        VMSTATE_BOOL(activate_timer, VirtIORNG),
        VMSTATE_INT64(quota_remaining, VirtIORNG),
        VMSTATE_END_OF_LIST()
    }
};

static void *ide_state_of(Object *obj)
{
    return &IDE_BUS(DEVICE(obj)->parent_bus)->ifs[IDE_DEVICE(obj)->unit];
}

static const struct {
    const char *type;
    const VMStateDescription *vmsd;
    void *(*locate)(Object *obj);   /* NULL if the state is in the device */
} kinds[] = {
    { "e1000-base", &vmstate_e1000_replay },
    { "e1000e", &vmstate_e1000e_replay },
    { "ide-cd", &vmstate_cd, ide_state_of },
    { TYPE_VIRTIO_DEVICE, &vmstate_virtio_replay },
    { TYPE_VIRTIO_RNG, &vmstate_rng },
};

static int states_add(Object *obj, void *states)
{
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (object_dynamic_cast(obj, kinds[i].type) && DEVICE(obj)->realized) {
            g_autofree char *path = sbqemu_replay_device_path(obj);
            State state = {
                kinds[i].vmsd, kinds[i].locate ? kinds[i].locate(obj) : obj,
            };

            g_tree_insert(states, g_strconcat(path, state.vmsd->name, NULL),
                          g_memdup2(&state, sizeof(state)));
        }
    }
    return 0;
}

/* Stops at the first for which @visit returns true. */
static void states_visit(GTraverseFunc visit, QEMUFile *file)
{
    g_autoptr(GTree) states = g_tree_new_full((GCompareDataFunc)g_strcmp0, NULL,
                                              g_free, g_free);

    object_child_foreach_recursive(qdev_get_machine(), states_add, states);
    g_tree_foreach(states, visit, file);
}

static gboolean state_save(void *path, void *value, void *file)
{
    State *state = value;

    qemu_put_counted_string(file, state->vmsd->name);
    vmstate_save_state(file, state->vmsd, state->opaque, NULL);
    return false;
}

GBytes *sbqemu_replay_state_take(void)
{
    QIOChannelBuffer *buffer = qio_channel_buffer_new(VOLUME_BYTES_USUAL);
    QEMUFile *file = qemu_file_new_output(QIO_CHANNEL(buffer));
    GBytes *state;

    states_visit(state_save, file);
    /* QEMU looks past the last state, for subsections. */
    qemu_put_byte(file, 0);
    qemu_fflush(file);
    state = g_bytes_new(buffer->data, buffer->usage);
    qemu_fclose(file);
    object_unref(buffer);
    return state;
}

void sbqemu_replay_state_save(sbckpt_parts *parts)
{
    g_autoptr(GBytes) state = sbqemu_replay_state_take();

    sbckpt_parts_add_bytes(parts, VOLUME, g_bytes_get_data(state, NULL),
                           g_bytes_get_size(state));
}

static gboolean state_load(void *path, void *value, void *file)
{
    State *state = value;
    char name[256];

    if (!qemu_get_counted_string(file, name) ||
        !g_str_equal(name, state->vmsd->name) ||
        vmstate_load_state(file, state->vmsd, state->opaque, 0) < 0) {
        qemu_file_set_error(file, -EINVAL);
    }
    return qemu_file_get_error(file) != 0;
}

/* Without any, the devices are as a migration leaves them. */
bool sbqemu_replay_state_load(GBytes *state)
{
    QEMUFile *file;

    if (g_bytes_get_size(state) == 0) {
        return true;
    }
    file = sbqemu_file_open_bytes(state);
    states_visit(state_load, file);
    return qemu_fclose(file) == 0;
}

GBytes *sbqemu_replay_state_read(sbckpt_snapshot *checkpoint,
                                 sbckpt_error *error)
{
    const sbckpt_volume *volume;

    if (sbckpt_snapshot_find_volume(checkpoint, VOLUME, &volume, NULL) < 0) {
        return g_bytes_new(NULL, 0);
    }
    return sbqemu_volume_read_start(volume, VOLUME_BYTES_MAX, error);
}

static int awaits_bus_master(Object *obj, void *opaque)
{
    PCIIDEState *ide = (PCIIDEState *)object_dynamic_cast(obj, TYPE_PCI_IDE);

    for (size_t i = 0; ide && i < ARRAY_SIZE(ide->bmdma); i++) {
        if (ide->bmdma[i].dma_cb &&
            !(ide->bmdma[i].status & BM_STATUS_DMAING)) {
            return true;
        }
    }
    return false;
}

/*
 * An IDE command whose DMA the guest has yet to start is saved by marking it as
 * failed, to be retried when the machine next starts to run.  A recorded
 * machine is not stopped, so the mark would stay, in every later checkpoint.
 */
bool sbqemu_replay_state_is_savable(void)
{
    return !object_child_foreach_recursive(qdev_get_machine(),
                                           awaits_bus_master, NULL);
}
