/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * What -fw_cfg, -smbios and -acpitable have given the guest to read.  QEMU
 * serves that from outside the guest's RAM, so checkpoints hold it as volumes.
 * Main thread only, once the machine is built.
 */
#ifndef SBCKPT_MACHINE_TABLES_H
#define SBCKPT_MACHINE_TABLES_H

#include "qobject/qlist.h"
#include <sbckpt.h>

/* Adds the volumes to a checkpoint. */
void sbqemu_tables_add(sbckpt_parts *parts);

/* Returns their names, for the description. */
QList *sbqemu_tables_list(void);

/* Whether fw_cfg lists the TPM's log, which is empty if there is no TPM. */
bool sbqemu_tables_have_tpm_log(void);

/*
 * Gives this machine those of @checkpoint, whose description is @theirs.  Fails
 * if the command line gave others, and has then changed nothing.
 */
bool sbqemu_tables_restore(sbckpt_snapshot *checkpoint,
                           const sbckpt_machine *theirs, Error **errp);

#endif
