/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Holds the machine against libsbckpt's list of what is captured whole.
 *
 * Devices are judged by their description, which is what a restore will be
 * given, so that the two cannot disagree.  It is this QEMU's own, and so needs
 * no check of its form.  Drives are judged in block/drives.c.
 */
#include "qemu/osdep.h"
#include "hw/boards.h"
#include "hw/xen/xen.h"
#include "net/net.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "system/numa.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/internal.h"

/* The message calls it "@what @name". */
static bool accept_part(sbckpt_allowed_kind kind, const char *what,
                        const char *name, Error **errp)
{
    if (!sbckpt_is_allowed(kind, name)) {
        error_setg(errp, "%s %s cannot be checkpointed: %s", what, name,
                   sbckpt_why_not_allowed(kind, name));
        return false;
    }
    return true;
}

static bool accept_board(MachineState *ms, Error **errp)
{
    const MachineClass *mc = MACHINE_GET_CLASS(ms);
    /* These change what the guest sees, and are in no description. */
    const struct {
        const char *name;
        bool is_used;
    } options[] = {
        { "cxl", object_property_get_bool(OBJECT(ms), "cxl", NULL) },
        { "hmat", ms->numa_state && ms->numa_state->hmat_enabled },
        { "smp-cache", mc->smp_props.has_caches },
        { "xen-version", xen_mode != XEN_DISABLED },
    };

    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        if (options[i].is_used &&
            !accept_part(SBCKPT_ALLOWED_MACHINE_OPTION, "a machine with",
                         options[i].name, errp)) {
            return false;
        }
    }
    return accept_part(SBCKPT_ALLOWED_MACHINE, "machine type", mc->name, errp);
}

static bool accept_recorded(const char *driver, Error **errp)
{
    if (sbqemu_replay_is_stored() &&
        !sbckpt_is_allowed(SBCKPT_ALLOWED_RECORDED, driver)) {
        error_setg(errp, "an exact recording cannot have device %s: %s", driver,
                   sbckpt_why_not_allowed(SBCKPT_ALLOWED_RECORDED, driver));
        return false;
    }
    return true;
}

static bool accept_device(const QDict *device, Error **errp)
{
    const char *driver = qdict_get_str(device, "driver");
    const QDict *properties = qdict_get_qdict(device, "properties");
    g_autofree char *what = g_strdup_printf("device %s with", driver);

    if (!accept_part(SBCKPT_ALLOWED_DEVICE, "device", driver, errp) ||
        !accept_recorded(driver, errp)) {
        return false;
    }
    if (g_str_equal(driver, "ramfb") &&
        !qdict_get_try_bool(properties, "x-migrate", true)) {
        error_setg(errp, "device ramfb cannot be checkpointed: on this machine "
                   "QEMU saves none of its state; give it x-migrate=on");
        return false;
    }
    for (const QDictEntry *e = qdict_first(properties); e;
         e = qdict_next(properties, e)) {
        /* The description has a romfile only to say that there is none. */
        if (qobject_type(e->value) == QTYPE_QSTRING &&
            !g_str_equal(e->key, "romfile") &&
            !accept_part(SBCKPT_ALLOWED_TEXT_PROPERTY, what, e->key, errp)) {
            return false;
        }
    }
    return true;
}

static bool accept_global(const QDict *global, Error **errp)
{
    g_autofree char *name = g_strdup_printf("%s.%s",
                                            qdict_get_str(global, "driver"),
                                            qdict_get_str(global, "property"));

    return accept_part(SBCKPT_ALLOWED_GLOBAL, "-global", name, errp);
}

/* A producer starts before the rest of the machine can be described. */
static bool accept_devices(Error **errp)
{
    g_autoptr(QDict) machine = qdict_new();
    const QListEntry *e;

    sbqemu_machine_add_devices(machine);
    QLIST_FOREACH_ENTRY(qdict_get_qlist(machine, "devices"), e) {
        if (!accept_device(qobject_to(QDict, e->value), errp)) {
            return false;
        }
    }
    QLIST_FOREACH_ENTRY(qdict_get_qlist(machine, "globals"), e) {
        if (!accept_global(qobject_to(QDict, e->value), errp)) {
            return false;
        }
    }
    return true;
}

static bool accept_netdevs(Error **errp)
{
    NetClientState *nc;

    QTAILQ_FOREACH(nc, &net_clients, next) {
        if (nc->info->type != NET_CLIENT_DRIVER_NIC &&
            !accept_part(SBCKPT_ALLOWED_NETDEV, "-netdev",
                         NetClientDriver_str(nc->info->type), errp)) {
            return false;
        }
    }
    return true;
}

static int refuse_chardev(Object *obj, void *errp)
{
    const char *type = object_get_typename(obj);

    strstart(type, "chardev-", &type);
    return !accept_part(SBCKPT_ALLOWED_CHARDEV, "-chardev", type, errp);
}

static int refuse_object(Object *obj, void *errp)
{
    return !accept_part(SBCKPT_ALLOWED_OBJECT, "-object",
                        object_get_typename(obj), errp);
}

static int refuse_redirection(Object *obj, void *errp)
{
    if (!object_dynamic_cast(obj, "usb-redir") ||
        !object_property_get_bool(obj, "attached", NULL)) {
        return 0;
    }
    error_setg(errp, "a USB device that is redirected from a client cannot be "
               "checkpointed; unplug it");
    return 1;
}

bool sbqemu_machine_accept(Error **errp)
{
    static unsigned accepted_changes;
    unsigned changes = sbqemu_machine_count_device_changes();

    if (changes != accepted_changes &&
        !(accept_board(current_machine, errp) && accept_devices(errp) &&
          sbqemu_tpm_accept(errp))) {
        return false;
    }
    accepted_changes = changes;
    return accept_netdevs(errp) &&
           !object_child_foreach(machine_get_container("peripheral"),
                                 refuse_redirection, errp) &&
           !object_child_foreach(machine_get_container("peripheral-anon"),
                                 refuse_redirection, errp) &&
           !object_child_foreach(object_get_container("chardevs"),
                                 refuse_chardev, errp) &&
           !object_child_foreach(object_get_objects_root(), refuse_object,
                                 errp);
}
