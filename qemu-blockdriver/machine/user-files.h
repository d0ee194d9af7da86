/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * No restore or rewind overwrites a file of the user's.  The guest's flash and
 * RAM are then the checkpoint's, as its disks are, so the files that the
 * command line gives them are let go of.  They may belong to a guest that still
 * runs.  Main thread only.
 */
#ifndef SBCKPT_MACHINE_USER_FILES_H
#define SBCKPT_MACHINE_USER_FILES_H

#include "sbckpt/stores.h"

/*
 * Moves RAM that is mapped from a file that was there before to new memory, and
 * keeps flash from writing to its file.
 */
int sbqemu_user_files_detach(sbckpt_error *error);

/* RAM that is in use cannot be moved, so such a file rules a rewind out. */
bool sbqemu_user_files_allow_rewind(Error **errp);
void sbqemu_user_files_detach_flash(void);

#endif
