/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The parts of a machine, as its host lists them. One thread at a time may use a list. */
#ifndef SB_CAPTURE_PARTS_H
#define SB_CAPTURE_PARTS_H

#include "capture/recording.h"

typedef enum sb_part_kind {
    SB_PART_RAM,
    SB_PART_DISK,
    SB_PART_BYTES,
    SB_PART_CONSTANT,
} sb_part_kind;

typedef struct sb_part {
    sb_part_kind kind;
    char *name; /* of the volume */
    sbckpt_ram_block ram;
    sbckpt_disk *disk;
    const void *data; /* owned if BYTES */
    size_t length;
} sb_part;

/* All zeros is an empty list. */
struct sbckpt_parts {
    sb_part *items;
    size_t count, capacity;
    int64_t guest_time_ns;
    sb_recording_cut recording;
    const sbckpt_page_use *uses;
    size_t use_count;
    sbckpt_error failure; /* the first */
};

void sb_parts_clear(sbckpt_parts *parts);

/* Whether the lists have the same parts of a kind, in the same order. */
bool sb_parts_agree(const sbckpt_parts *a, const sbckpt_parts *b, sb_part_kind kind);

/* Moves to `to` the bytes and constants of `from` whose names it does not have. */
void sb_parts_merge(sbckpt_parts *to, sbckpt_parts *from);

/* uses.c. Turns the uses, if there are any, into a part. */
void sb_parts_add_hints(sbckpt_parts *parts);

/*
 * Adds the bytes and constants to a commit. `previous` is what the commit that it
 * builds on was given, or NULL; only what differs from that is written.
 */
int sb_parts_write(const sbckpt_parts *parts, const sbckpt_parts *previous, sbckpt_commit *commit,
                   sbckpt_error *error);

#endif
