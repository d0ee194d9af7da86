/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Chooses the properties of a device that belong in a description: numbers,
 * flags and enumerations that are not the default, and the few strings that are
 * known to be text for the guest. Any other string may name part of the host.
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "hw/pci/pci_device.h"
#include "hw/qdev-properties.h"
#include "hw/usb.h"
#include "qobject/qnum.h"
#include "qom/qom-qobject.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/internal.h"

static const char *const text_properties[] = {
    "device_id", "duplex", "hba_serial", "mac", "model", "mount_tag", "name",
    "product", "serial", "vendor", "ver", NULL,
};

/* Those of virtio-mem and nvdimm, which declare no default. */
static const char *const size_properties[] = {
    "block-size", "label-size", NULL,
};

/* These tune the host's side of a device, and change nothing that it shows. */
static const char *const host_properties[] = {
    "account-failed", "account-invalid", "backend_defaults", "ioeventfd",
    "rerror", "share-rw", "werror", NULL,
};

static QObject *get_scalar(Object *obj, const char *name)
{
    g_autoptr(QObject) value = object_property_get_qobject(obj, name, NULL);
    int64_t number;

    switch (value ? qobject_type(value) : QTYPE_NONE) {
    case QTYPE_QNUM:
        /* Not every JSON parser reaches 2^64. QEMU takes either spelling. */
        if (!qnum_get_try_int(qobject_to(QNum, value), &number)) {
            number = qnum_get_uint(qobject_to(QNum, value));
        }
        return QOBJECT(qnum_from_int(number));
    case QTYPE_QBOOL:
    case QTYPE_QSTRING:
        return g_steal_pointer(&value);
    default:
        return NULL;
    }
}

void sbqemu_copy_property(QDict *dict, Object *obj, const char *name)
{
    QObject *value = get_scalar(obj, name);

    if (value) {
        qdict_put_obj(dict, name, value);
    }
}

QDict *sbqemu_copy_properties(Object *obj, const char *const *names)
{
    QDict *dict = qdict_new();

    for (; *names; names++) {
        sbqemu_copy_property(dict, obj, *names);
    }
    return dict;
}

/* Older machine types have defaults of their own. */
static bool machine_sets(const char *name)
{
    const GPtrArray *compat = MACHINE_GET_CLASS(current_machine)->compat_props;

    for (guint i = 0; compat && i < compat->len; i++) {
        const GlobalProperty *setting = g_ptr_array_index(compat, i);

        if (g_str_equal(setting->property, name)) {
            return true;
        }
    }
    return false;
}

static bool is_worth_recording(Object *obj, const ObjectProperty *prop)
{
    if (!prop->get || !prop->set ||
        g_strv_contains(host_properties, prop->name)) {
        return false;
    }
    /* A new generation id is how vmgenid tells a guest that it is a copy. */
    if (g_str_equal(prop->name, "guid")) {
        return sbqemu_generation_is_fixed();
    }
    if (prop->defval) {
        g_autoptr(QObject) value =
            object_property_get_qobject(obj, prop->name, NULL);

        return !qobject_is_equal(value, prop->defval) ||
               machine_sets(prop->name);
    }
    if (g_strv_contains(text_properties, prop->name)) {
        g_autofree char *text = object_property_get_str(obj, prop->name, NULL);

        return text && *text;
    }
    if (g_strv_contains(size_properties, prop->name)) {
        return object_property_get_uint(obj, prop->name, NULL) > 0;
    }
    return g_str_has_prefix(prop->name, "bootindex") &&
           object_property_get_int(obj, prop->name, NULL) >= 0;
}

static void add_pci_properties(QDict *properties, PCIDevice *pci)
{
    g_autofree char *addr = g_strdup_printf("%02x.%x", PCI_SLOT(pci->devfn),
                                            PCI_FUNC(pci->devfn));

    qdict_put_str(properties, "addr", addr);
    /* SR-IOV sets the property by itself, where the guest does not see it. */
    if (!(pci->config[PCI_HEADER_TYPE] & PCI_HEADER_TYPE_MULTI_FUNCTION)) {
        qdict_del(properties, "multifunction");
    }
    /* A ROM is a RAM block, so its size is all that has to be known of it. */
    if (pci->romfile && !*pci->romfile) {
        qdict_put_str(properties, "romfile", "");
    }
}

QDict *sbqemu_device_properties(DeviceState *dev)
{
    Object *obj = OBJECT(dev);
    QDict *properties = qdict_new();
    ObjectPropertyIterator iter;
    ObjectProperty *prop;

    object_property_iter_init(&iter, obj);
    while ((prop = object_property_iter_next(&iter))) {
        if (is_worth_recording(obj, prop)) {
            sbqemu_copy_property(properties, obj, prop->name);
        }
    }
    if (object_dynamic_cast(obj, TYPE_PCI_DEVICE)) {
        add_pci_properties(properties, PCI_DEVICE(dev));
    }
    if (object_dynamic_cast(obj, TYPE_USB_DEVICE) && USB_DEVICE(dev)->port) {
        qdict_put_str(properties, "port", USB_DEVICE(dev)->port->path);
    }
    return properties;
}

static void append_once(QList *list, QDict *entry)
{
    const QListEntry *other;

    QLIST_FOREACH_ENTRY(list, other) {
        if (qobject_is_equal(other->value, QOBJECT(entry))) {
            qobject_unref(entry);
            return;
        }
    }
    qlist_append(list, entry);
}

void sbqemu_device_add_globals(DeviceState *dev, QList *globals)
{
    Object *obj = OBJECT(dev);
    ObjectPropertyIterator iter;
    ObjectProperty *prop;

    object_property_iter_init(&iter, obj);
    while ((prop = object_property_iter_next(&iter))) {
        QObject *value;

        /* Without a default, it is a back end or some other string. */
        if (!qdev_find_global_prop(obj, prop->name) ||
            (!prop->defval && g_str_has_prefix(prop->type, "str"))) {
            continue;
        }
        value = get_scalar(obj, prop->name);
        if (value) {
            append_once(globals, qdict_from_jsonf_nofail(
                "{'driver': %s, 'property': %s, 'value': %p}",
                object_get_typename(obj), prop->name, value));
        }
    }
}
