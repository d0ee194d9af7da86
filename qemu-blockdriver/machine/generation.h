/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The machine's generation id, by which a guest learns that it is a copy, and
 * reseeds its random numbers.  QEMU's vmgenid device holds it.
 *
 * Every restore and rewind has a new one, unless the user fixed it or the guest
 * is to repeat what the original did.  The guest is told when it first runs or
 * is saved, so that until then it has exactly the checkpoint's memory.  Main
 * thread only.
 */
#ifndef SBCKPT_MACHINE_GENERATION_H
#define SBCKPT_MACHINE_GENERATION_H

#include "qemu/uuid.h"
#include "sbckpt/stores.h"

/* Before the command line's devices are made. */
void sbqemu_generation_watch_options(void);

/* Gives a machine that is being built an id, unless it has one. */
void sbqemu_generation_add(void);

/* Whether the id was chosen with guid=, here or on the machine restored. */
bool sbqemu_generation_is_fixed(void);

/* Adds the id to a checkpoint, if there is one.  Not in the pause. */
void sbqemu_generation_save(sbckpt_parts *parts);

/* Takes note of the machine that a checkpoint to be restored was taken of. */
void sbqemu_generation_note_origin(const sbckpt_machine *origin);

/* What a guest that is loaded from a checkpoint is to have. */
typedef struct SbckptGeneration {
    bool is_kept;       /* it is not told */
    bool is_adopted;    /* it has @id, and not one of its own */
    QemuUUID id;
} SbckptGeneration;

/* Once the origin is noted.  This one may be called on any thread. */
int sbqemu_generation_choose(sbckpt_snapshot *checkpoint, bool keep,
                             SbckptGeneration *generation, sbckpt_error *error);

/* Once the devices of the checkpoint are loaded. */
void sbqemu_generation_load(const SbckptGeneration *generation);

/* Whether the last load kept the id. */
bool sbqemu_generation_was_kept(void);

#endif
