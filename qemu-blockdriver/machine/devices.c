/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Describes the devices that were added to the board, by whatever option or
 * command, in a form and an order in which -device can add them again.
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "hw/core/cpu.h"
#include "hw/pci/pci.h"
#include "hw/scsi/scsi.h"
#include "hw/sysbus.h"
#include "net/net.h"
#include "qemu/id.h"
#include "system/block-backend.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/machine/internal.h"

typedef struct DeviceWalk {
    QList *devices;
    QList *globals;
    GHashTable *bus_names;  /* BusState -> its name when it is restored */
    unsigned next_device;   /* the numbers of ids that have to be made up */
    unsigned next_netdev;
} DeviceWalk;

static bool is_a(void *obj, const char *type)
{
    return object_dynamic_cast(OBJECT(obj), type);
}

/* Boards make these by default, and for -vga, -nic, -drive if= and such. */
static bool is_optional(DeviceState *dev)
{
    static const char *const types[] = {
        "floppy", "hda-codec", "ide-device", "isa-parallel", "isa-serial",
        "scsi-device", "usb-device",
    };
    const DeviceClass *dc = DEVICE_GET_CLASS(dev);

    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (is_a(dev, types[i])) {
            return true;
        }
    }
    if (is_a(dev, "isa-fdc")) {
        return MACHINE_GET_CLASS(current_machine)->no_floppy;
    }
    return dc->user_creatable &&
           (test_bit(DEVICE_CATEGORY_DISPLAY, dc->categories) ||
            test_bit(DEVICE_CATEGORY_NETWORK, dc->categories) ||
            test_bit(DEVICE_CATEGORY_SOUND, dc->categories));
}

/* As opposed to being part of the board, or of another device. */
static bool is_added(DeviceState *dev)
{
    Object *parent = OBJECT(dev)->parent;

    return parent == machine_get_container("peripheral") ||
           parent == machine_get_container("peripheral-anon") ||
           (parent == machine_get_container("unattached") && is_optional(dev));
}

/* The added device that @dev is, or is part of. NULL for the board's own. */
static DeviceState *owner_of(DeviceState *dev)
{
    for (Object *obj = OBJECT(dev); obj; obj = obj->parent) {
        if (is_a(obj, TYPE_DEVICE) && is_added(DEVICE(obj))) {
            return DEVICE(obj);
        }
    }
    return NULL;
}

/* Instance numbers follow the order of creation, which these lists restore. */
static GSList *buses_oldest_first(DeviceState *dev)
{
    GSList *buses = NULL;
    BusState *bus;

    QLIST_FOREACH(bus, &dev->child_bus, sibling) {
        buses = g_slist_prepend(buses, bus);
    }
    return buses;
}

static GSList *devices_oldest_first(BusState *bus)
{
    GSList *devices = NULL;
    BusChild *kid;

    QTAILQ_FOREACH(kid, &bus->children, sibling) {
        if (kid->child->realized) {
            devices = g_slist_prepend(devices, kid->child);
        }
    }
    return devices;
}

static int bus_index(BusState *bus)
{
    g_autoptr(GSList) buses = buses_oldest_first(bus->parent);

    return g_slist_index(buses, bus);
}

/* Where the guest finds @dev, in terms that no id has a part in. */
static char *place_of(DeviceState *dev)
{
    BusState *bus = dev->parent_bus;
    char *path = qdev_get_dev_path(dev);
    DeviceState *owner = bus && bus->parent ? owner_of(bus->parent) : NULL;
    g_autofree char *above = NULL;

    if (path) {
        return path;
    }
    if (!owner) {
        return g_strdup(bus ? bus->name : "");
    }
    above = place_of(owner);
    return g_strdup_printf("%s/%d", above, bus_index(bus));
}

/* Notes what QEMU would call the buses of @dev and its parts, given @id. */
static void rename_buses(DeviceWalk *walk, DeviceState *dev, const char *id)
{
    BusState *bus;
    BusChild *kid;

    QLIST_FOREACH(bus, &dev->child_bus, sibling) {
        if (!is_a(bus, "virtio-bus")) {
            g_hash_table_insert(walk->bus_names, bus,
                                is_a(bus, TYPE_PCI_BUS) ? g_strdup(id) :
                                g_strdup_printf("%s.%d", id, bus_index(bus)));
            continue;
        }
        QTAILQ_FOREACH(kid, &bus->children, sibling) {
            rename_buses(walk, kid->child, id);
        }
    }
}

static gboolean is_bus_called(void *bus, void *new_name, void *name)
{
    return g_str_equal(BUS(bus)->name, name);
}

static void add_buses(DeviceWalk *walk, QDict *entry, QDict *properties,
                      DeviceState *dev)
{
    BusState *bus = dev->parent_bus;
    g_autofree char *master = object_property_get_str(OBJECT(dev), "masterbus",
                                                      NULL);

    if (bus && bus != sysbus_get_default()) {
        qdict_put_str(entry, "bus",
                      g_hash_table_lookup(walk->bus_names, bus) ?: bus->name);
    }
    /* A USB companion controller names the bus that it serves. */
    if (master && *master) {
        qdict_put_str(properties, "masterbus",
                      g_hash_table_find(walk->bus_names, is_bus_called,
                                        master) ?: master);
    }
}

/*
 * The buses of a device with no id are numbered as they come, which another
 * order of creation would change. So such a device is given an id.
 */
static void add_id(DeviceWalk *walk, QDict *entry, DeviceState *dev)
{
    guint renamed = g_hash_table_size(walk->bus_names);
    char id[32];

    if (dev->id) {
        qdict_put_str(entry, "id", dev->id);
        return;
    }
    do {
        snprintf(id, sizeof(id), "controller%u", walk->next_device++);
    } while (object_property_find(machine_get_container("peripheral"), id));
    rename_buses(walk, dev, id);
    if (g_hash_table_size(walk->bus_names) == renamed) {
        walk->next_device--;
    } else {
        qdict_put_str(entry, "id", id);
    }
}

static char *netdev_id(DeviceWalk *walk, DeviceState *dev)
{
    g_autofree char *name = object_property_get_str(OBJECT(dev), "netdev",
                                                    NULL);
    char id[32];

    if (!name || !*name) {
        return NULL;
    }
    /* -nic and -net make up names of their own, which no user would guess. */
    if (id_wellformed(name) &&
        !g_pattern_match_simple("hub*port*", name)) {
        return g_steal_pointer(&name);
    }
    do {
        snprintf(id, sizeof(id), "net%u", walk->next_netdev++);
    } while (qemu_find_netdev(id));
    return g_strdup(id);
}

/* Some devices, such as virtio-blk-pci, hand their drive to a part. */
static char *drive_id(DeviceState *dev)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        DeviceState *user = blk_get_attached_dev(blk);

        if (user && owner_of(user) == dev) {
            return sbqemu_machine_drive_id(blk);
        }
    }
    return NULL;
}

/* The id of the -object that a link property of @dev leads to. */
static char *object_id(DeviceState *dev, const char *link)
{
    Object *target = object_property_get_link(OBJECT(dev), link, NULL);

    return target && target->parent == object_get_objects_root() ?
           g_strdup(object_get_canonical_path_component(target)) : NULL;
}

/* Takes over @id. */
static void put_backend(QDict *backends, const char *property, char *id)
{
    if (id && *id) {
        qdict_put_str(backends, property, id);
    }
    g_free(id);
}

static QDict *describe_backends(DeviceWalk *walk, DeviceState *dev)
{
    static const char *const named[] = {
        "audiodev", "chardev", "chardev1", "chardev2", "chardev3", "chardev4",
        "fsdev", "tpmdev",
    };
    static const char *const linked[] = { "iothread", "memdev", "rng" };
    QDict *backends = qdict_new();

    put_backend(backends, "drive", drive_id(dev));
    put_backend(backends, "netdev", netdev_id(walk, dev));
    for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
        put_backend(backends, named[i],
                    object_property_get_str(OBJECT(dev), named[i], NULL));
    }
    for (size_t i = 0; i < ARRAY_SIZE(linked); i++) {
        put_backend(backends, linked[i], object_id(dev, linked[i]));
    }
    return backends;
}

static void append_device(DeviceWalk *walk, DeviceState *dev)
{
    g_autofree char *place = place_of(dev);
    QDict *entry = qdict_new();
    QDict *properties = sbqemu_device_properties(dev);

    qdict_put_str(entry, "driver", object_get_typename(OBJECT(dev)));
    qdict_put_str(entry, "place", place);
    add_id(walk, entry, dev);
    add_buses(walk, entry, properties, dev);
    /* No property tells it: left unset, physical_block_size reads as 512. */
    if (is_a(dev, "scsi-cd")) {
        qdict_put_int(entry, "sector-size", SCSI_DEVICE(dev)->blocksize);
    }
    qdict_put(entry, "properties", properties);
    qdict_put(entry, "backends", describe_backends(walk, dev));
    qlist_append(walk->devices, entry);
}

static void walk_bus(DeviceWalk *walk, BusState *bus)
{
    g_autoptr(GSList) devices = devices_oldest_first(bus);

    for (GSList *d = devices; d; d = d->next) {
        if (is_added(d->data)) {
            append_device(walk, d->data);
        } else if (!owner_of(d->data)) {
            sbqemu_device_add_globals(d->data, walk->globals);
        }
    }
    for (GSList *d = devices; d; d = d->next) {
        g_autoptr(GSList) buses = buses_oldest_first(d->data);

        for (GSList *b = buses; b; b = b->next) {
            walk_bus(walk, b->data);
        }
    }
}

static int append_if_busless(Object *obj, void *walk)
{
    if (is_a(obj, TYPE_DEVICE) && !is_a(obj, TYPE_CPU) &&
        DEVICE(obj)->realized && !DEVICE(obj)->parent_bus) {
        append_device(walk, DEVICE(obj));
    }
    return 0;
}

/* An added CPU is like the others, so only its place has to be told. */
static void append_cpu(DeviceWalk *walk, CPUState *cpu)
{
    static const char *const place[] = {
        "socket-id", "die-id", "module-id", "core-id", "thread-id", NULL,
    };
    QDict *entry = qdict_from_jsonf_nofail(
        "{'driver': 'cpu', 'place': '', 'properties': %p, 'backends': {}}",
        sbqemu_copy_properties(OBJECT(cpu), place));

    add_id(walk, entry, DEVICE(cpu));
    qlist_append(walk->devices, entry);
}

void sbqemu_machine_add_devices(QDict *machine)
{
    g_autoptr(GHashTable) bus_names =
        g_hash_table_new_full(NULL, NULL, NULL, g_free);
    DeviceWalk walk = { qlist_new(), qlist_new(), bus_names };
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        if (is_added(DEVICE(cpu))) {
            append_cpu(&walk, cpu);
        }
    }
    walk_bus(&walk, sysbus_get_default());
    object_child_foreach(machine_get_container("peripheral"),
                         append_if_busless, &walk);
    object_child_foreach(machine_get_container("peripheral-anon"),
                         append_if_busless, &walk);
    qdict_put(machine, "devices", walk.devices);
    qdict_put(machine, "globals", walk.globals);
}
