/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The parts of a machine's description, shared by the files of machine/. */
#ifndef SBCKPT_MACHINE_INTERNAL_H
#define SBCKPT_MACHINE_INTERNAL_H

#include "qobject/qdict.h"
#include "qobject/qjson.h"
#include "qobject/qlist.h"
#include "qom/object.h"
#include "sbckpt/machine/machine.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(QObject, qobject_unref_impl)

/* Describes the machine as it is now. */
GString *sbqemu_machine_to_json(void);

/* Each of these adds its members to the description @machine. */
void sbqemu_machine_add_board(QDict *machine);
void sbqemu_machine_add_cpu(QDict *machine);
void sbqemu_machine_add_devices(QDict *machine);
void sbqemu_machine_add_drives(QDict *machine);

/* What the guest can see of a device, where that is not the default. */
QDict *sbqemu_device_properties(DeviceState *dev);

/* Appends to @globals what -global has set on a part of the board. */
void sbqemu_device_add_globals(DeviceState *dev, QList *globals);

/* The id under which the description lists @blk; NULL if it does not. */
char *sbqemu_machine_drive_id(BlockBackend *blk);

/* Appends text that changes whenever the description of the drives would. */
void sbqemu_machine_fingerprint_drives(GString *print);

/* A number above 0 that grows whenever a device is added or removed. */
unsigned sbqemu_machine_count_device_changes(void);

/* How many back ends of type "user" there are, each with state of its own. */
unsigned sbqemu_machine_count_user_networks(void);

/* Whether the machine boots from the file that @volume would hold. */
bool sbqemu_machine_has_file(const char *volume);

/* Copies a property of @obj into @dict, if there is one and it is a scalar. */
void sbqemu_copy_property(QDict *dict, Object *obj, const char *name);

/* The same for each of @names, which NULL ends, into a new dictionary. */
QDict *sbqemu_copy_properties(Object *obj, const char *const *names);

/* Puts nothing if @text is NULL. */
static inline void sbqemu_put_text(QDict *dict, const char *key,
                                   const char *text)
{
    if (text) {
        qdict_put_str(dict, key, text);
    }
}

/* tpm.c */

/* "1.2" or "2.0"; NULL if the machine has none. */
const char *sbqemu_tpm_version(void);
bool sbqemu_tpm_accept(Error **errp);
bool sbqemu_tpm_is_busy(void);

#endif
