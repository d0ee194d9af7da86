/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * External drives as the producer sees them. For each snapshot:
 *
 *   sb_external_cut()    in the pause
 *   sb_external_save()   after it, on the thread that has the commit
 *   sb_external_end()    whatever became of those
 *
 * A drive has one cut at a time. The cut *needs* the pages that its commit lacks, until they are
 * saved, which happens in ascending order. The host keeps a needed page before it changes it. So
 * whatever the drive gives for a page is right if the page is still not kept after the reading, and
 * of several copies of a page, the first that is kept is right.
 */
#ifndef SB_DISK_EXTERNAL_H
#define SB_DISK_EXTERNAL_H

#include "disk/map.h"
#include "writer/progress.h"
#include "writer/writer.h"

typedef struct sb_external_cut_state {
    uint64_t size_bytes, generation;
    sb_map changed;
    uint64_t since; /* the generation that the commit has, or 0 if it needs every page */

    /* Under the drive's lock. */
    uint64_t first_page, end_page; /* no page outside these is needed */
    sb_map kept;
    sbckpt_error failure;
} sb_external_cut_state;

struct sbckpt_external {
    atomic_uint holders;
    sbckpt_external_options options;
    sb_slots *slots;

    pthread_mutex_t lock; /* never held across I/O */
    sb_map changed;       /* only its generations count */
    uint64_t generation, reset_generation;
    sb_external_cut_state cut;
};

sbckpt_external *sb_external_ref(sbckpt_external *external);
/* Accepts NULL. */
void sb_external_unref(sbckpt_external *external);

/* The first run from `page` on that the cut needs, or one of no pages. It may be kept already. */
sb_run sb_external_next_run(const sb_external_cut_state *cut, uint64_t page, uint64_t end_page);

/* One producer's use of a drive. It holds the drive. */
typedef struct sb_external_source {
    sbckpt_external *external;
    uint64_t size_bytes; /* a drive of another size needs another source */
    sb_progress saved;
} sb_external_source;

void sb_external_source_clear(sb_external_source *source);

/* In constant time, and without waiting. */
void sb_external_cut(const sb_external_source *source, const sbckpt_commit *commit);
void sb_external_end(const sb_external_source *source);

/* external_save.c. Adds the volume `name`. After a failure the commit must be made to fail. */
int sb_external_save(sb_external_source *source, sbckpt_writer *writer, sbckpt_commit *commit,
                     const char *name, sbckpt_error *error);

#endif
