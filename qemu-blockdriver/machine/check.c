/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Holds this machine against the one that a checkpoint was taken of.  Its own
 * description goes through the same reader as the stored one, and libsbckpt
 * compares the two.  This is the only place where QEMU reads a stored one.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qobject/qbool.h"
#include "qobject/qstring.h"
#include "sbckpt/machine/generation.h"
#include "sbckpt/machine/internal.h"
#include "sbckpt/machine/media.h"
#include "sbckpt/machine/tables.h"

static char *property_default(const char *driver, const char *name)
{
    ObjectClass *class = object_class_by_name(driver);
    ObjectProperty *property = class ? object_class_property_find(class, name)
                                     : NULL;
    QObject *value = property ? property->defval : NULL;

    switch (value ? qobject_type(value) : QTYPE_NONE) {
    case QTYPE_NONE:
        return NULL;
    case QTYPE_QBOOL:
        return g_strdup(qbool_get_bool(qobject_to(QBool, value)) ?
                        "on" : "off");
    case QTYPE_QSTRING:
        return g_strdup(qstring_get_str(qobject_to(QString, value)));
    default:
        return g_string_free(qobject_to_json(value), false);
    }
}

static bool machine_compare(const sbckpt_machine *theirs, Error **errp)
{
    g_autoptr(GString) json = sbqemu_machine_to_json();
    g_autoptr(sbckpt_machine) ours = NULL;
    sbckpt_error error;

    if (sbckpt_machine_parse(json->str, json->len, &ours, &error) < 0 ||
        sbckpt_machine_compare(theirs, ours, property_default, &error) < 0) {
        error_setg(errp, "%s", error.message);
        return false;
    }
    return true;
}

/* This may have to read every medium whole, so it comes after the rest. */
static bool media_compare(const sbckpt_machine *theirs, Error **errp)
{
    const sbckpt_drive *drive;

    for (drive = theirs->drives; drive; drive = drive->next) {
        if (drive->digest) {
            return sbqemu_media_identify(theirs->drives, errp) &&
                   machine_compare(theirs, errp);
        }
    }
    return true;
}

bool sbqemu_machine_check(sbckpt_snapshot *checkpoint, Error **errp)
{
    ERRP_GUARD();
    const char *id = sbckpt_snapshot_get_info(checkpoint)->id;
    g_autoptr(sbckpt_machine) theirs = NULL;
    sbckpt_error error;

    if (sbckpt_machine_load(checkpoint, "QEMU", &theirs, &error) < 0) {
        error_setg(errp, "%s", error.message);
        if (error.code != -EPROTO) {
            return false;
        }
    } else if (machine_compare(theirs, errp) && media_compare(theirs, errp) &&
               sbqemu_tables_restore(checkpoint, theirs, errp)) {
        sbqemu_generation_note_origin(theirs);
        return true;
    }
    error_prepend(errp, "%s is of another machine: ", id);
    error_append_hint(errp, "\"cpstore restore --dry-run %s\" prints the "
                      "arguments that build its machine.\n", id);
    return false;
}
