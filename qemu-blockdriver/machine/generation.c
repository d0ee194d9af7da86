/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Adds the vmgenid device, saves its id, and gives a restored guest its own. */
#include "qemu/osdep.h"
#include "hw/acpi/acpi_dev_interface.h"
#include "hw/acpi/vmgenid.h"
#include "hw/nvram/fw_cfg.h"
#include "hw/qdev-properties.h"
#include "qapi/error.h"
#include "qobject/qdict.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/generation.h"
#include "system/replay.h"
#include "system/runstate.h"

#define VOLUME "generation"
#define VOLUME_FORMAT 1

typedef struct QEMU_PACKED StoredId {
    uint8_t format;
    QemuUUID id;
} StoredId;

static bool is_fixed;
static bool was_fixed;  /* on the machine that is being restored */
static bool was_kept;
static VMChangeStateEntry *on_first_run;

static bool fixes_id(const char *guid)
{
    return guid && strcmp(guid, "auto");
}

/* The device itself does not remember whether it made its id up. */
static bool note_options(DeviceListener *listener, const QDict *options,
                         bool from_json, Error **errp)
{
    if (!g_strcmp0(qdict_get_try_str(options, "driver"), TYPE_VMGENID)) {
        is_fixed |= fixes_id(qdict_get_try_str(options, VMGENID_GUID));
    }
    return false;
}

void sbqemu_generation_watch_options(void)
{
    static DeviceListener listener = { .hide_device = note_options };

    device_listener_register(&listener);
}

static bool id_is_fixed(Object *device)
{
    const GlobalProperty *global =
        device ? qdev_find_global_prop(device, VMGENID_GUID) : NULL;

    return is_fixed || (global && fixes_id(global->value));
}

bool sbqemu_generation_is_fixed(void)
{
    return id_is_fixed(find_vmgenid_dev());
}

/* NULL if the machine has one already, or has no way to tell a guest of it. */
static VmGenIdState *device_add(void)
{
    DeviceState *device;

    if (find_vmgenid_dev() || !bios_linker_loader_can_write_pointer() ||
        !object_resolve_path_type("", TYPE_ACPI_DEVICE_IF, NULL)) {
        return NULL;
    }
    device = qdev_new(TYPE_VMGENID);
    /* An incoming guest has had it all along. */
    device->hotplugged = false;
    object_property_add_child(machine_get_container("peripheral-anon"),
                              "sbckpt-vmgenid", OBJECT(device));
    qdev_realize_and_unref(device, NULL, &error_fatal);
    return VMGENID(device);
}

void sbqemu_generation_add(void)
{
    device_add();
}

/* The file in which the firmware finds the id, each time that it starts. */
static char *firmware_file(const VmGenIdState *device)
{
    char *file = g_malloc0(VMGENID_FW_CFG_SIZE);
    QemuUUID little_endian = qemu_uuid_bswap(device->guid);

    memcpy(file + VMGENID_GUID_OFFSET, &little_endian, sizeof(little_endian));
    return file;
}

void sbqemu_generation_expect(const char *section)
{
    VmGenIdState *device = strcmp(section, TYPE_VMGENID) ? NULL : device_add();

    if (device) {
        vmgenid_add_fw_cfg(device, fw_cfg_find(),
                           &(GArray) { .data = firmware_file(device) });
    }
}

/* Looking for it is slow, and it stays once the guest is there. */
static VmGenIdState *device_get(void)
{
    static bool has_looked;
    static VmGenIdState *device;

    if (!has_looked) {
        device = VMGENID(find_vmgenid_dev());
        has_looked = true;
    }
    return device;
}

static void guest_tell(void)
{
    if (on_first_run) {
        g_clear_pointer(&on_first_run, qemu_del_vm_change_state_handler);
        vmgenid_update_guest(device_get());
    }
}

void sbqemu_generation_save(sbckpt_parts *parts)
{
    /* A job that repeats the run from this checkpoint must be told as well. */
    guest_tell();
    if (device_get()) {
        StoredId stored = { VOLUME_FORMAT, device_get()->guid };

        sbckpt_parts_add_bytes(parts, VOLUME, &stored, sizeof(stored));
    }
}

/* Without the volume, the id is only in RAM, and lasts until a reboot. */
int sbqemu_generation_choose(sbckpt_snapshot *checkpoint, bool keep,
                             SbckptGeneration *generation, sbckpt_error *error)
{
    const sbckpt_volume *volume;
    StoredId stored;

    *generation = (SbckptGeneration) { .is_kept = keep };
    if (!(keep || was_fixed) ||
        sbckpt_snapshot_find_volume(checkpoint, VOLUME, &volume, NULL) < 0) {
        return 0;
    }
    if (sbckpt_volume_read(volume, 0, &stored, sizeof(stored), error) < 0) {
        return error->code;
    }
    if (stored.format != VOLUME_FORMAT) {
        return sbqemu_error_setf(error, -ENOEXEC, "%s has its generation id in "
                                 "format %d, and this QEMU knows format %d",
                                 sbckpt_snapshot_get_info(checkpoint)->id,
                                 stored.format, VOLUME_FORMAT);
    }
    generation->is_adopted = true;
    generation->id = stored.id;
    return 0;
}

void sbqemu_generation_note_origin(const sbckpt_machine *origin)
{
    const sbckpt_device *device = origin->devices;

    while (device && !g_str_equal(device->driver, TYPE_VMGENID)) {
        device = device->next;
    }
    was_fixed = device && sbckpt_value_find(device->properties, VMGENID_GUID);
}

static void guest_runs(void *opaque, bool running, RunState state)
{
    if (running) {
        guest_tell();
    }
}

static void id_set(VmGenIdState *device, QemuUUID id)
{
    device->guid = id;
    g_free(fw_cfg_modify_file(fw_cfg_find(), VMGENID_GUID_FW_CFG_FILE,
                              firmware_file(device), VMGENID_FW_CFG_SIZE));
}

void sbqemu_generation_load(const SbckptGeneration *generation)
{
    VmGenIdState *device = device_get();
    QemuUUID fresh;

    was_kept = generation->is_kept;
    if (!device) {
        return;
    }
    g_clear_pointer(&on_first_run, qemu_del_vm_change_state_handler);
    if (was_kept || (was_fixed && !id_is_fixed(OBJECT(device)))) {
        is_fixed = was_fixed;
        if (generation->is_adopted) {
            id_set(device, generation->id);
        }
    } else if (!id_is_fixed(OBJECT(device))) {
        qemu_uuid_generate(&fresh);
        id_set(device, fresh);
    }
    if (was_kept) {
        return;
    }
    /* No replay log would have it later. */
    if (replay_mode == REPLAY_MODE_RECORD) {
        vmgenid_update_guest(device);
    } else {
        on_first_run = qemu_add_vm_change_state_handler(guest_runs, NULL);
    }
}

bool sbqemu_generation_was_kept(void)
{
    return was_kept;
}
