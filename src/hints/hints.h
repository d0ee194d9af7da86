/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Hints fetch a restored guest's pages before it asks for them. They follow the access trace that
 * other restores of the checkpoint have stored, also those that are still running, and then the
 * pages that the next checkpoint shows the guest to have used. The pages that it still has to wait
 * for are added to the trace. Hints change only the speed, so none of their failures is reported.
 *
 * They belong to the snapshot, which tells them of the reads from its disks. Any thread may call
 * these, and all accept NULL for the hints.
 */
#ifndef SB_HINTS_HINTS_H
#define SB_HINTS_HINTS_H

#include <sbckpt.h>

typedef struct sb_hints sb_hints;

#define SB_HINT_PAGES 512

/*
 * Loads up to SB_HINT_PAGES pages of RAM, in rising order. It may overwrite the
 * list, and `buffer` has room for the pages. Disks' pages go to the node cache.
 */
typedef void sb_hint_fn(void *opaque, const sbckpt_volume *volume, uint64_t *pages, size_t count,
                        uint8_t *buffer);

/* Whether SBCKPT_HINTS turns hints off. */
bool sb_hints_are_off(void);

/* NULL if the snapshot has had hints before, if they are off, or for want of memory. */
sb_hints *sb_hints_start(sbckpt_snapshot *snapshot, sb_hint_fn *load_ram, void *opaque);
/* Those that were started on a snapshot, or NULL. */
sb_hints *sb_hints_of(const sbckpt_snapshot *snapshot);
/* `load_ram` is not called after this. */
void sb_hints_stop(sb_hints *hints);

/* The guest needed these pages, and stood still for `waited_ns`. Never waits for the store. */
void sb_hints_note(sb_hints *hints, const sbckpt_volume *volume, const uint64_t *pages,
                   size_t count, uint64_t waited_ns);

/* Stores what has been noted, now rather than within half a second. */
void sb_hints_save(sb_hints *hints);

#endif
