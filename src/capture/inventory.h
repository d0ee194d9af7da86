/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * An inventory lists the RAM blocks, disks and small volumes of a machine, as its host gives
 * them. The public name of its type is sbckpt_parts. One thread at a time may use one.
 */
#ifndef SB_CAPTURE_INVENTORY_H
#define SB_CAPTURE_INVENTORY_H

#include "capture/recording.h"

typedef enum sb_inventory_kind {
    SB_INVENTORY_RAM,
    SB_INVENTORY_DISK,
    SB_INVENTORY_EXTERNAL,
    SB_INVENTORY_BYTES,
    SB_INVENTORY_CONSTANT,
} sb_inventory_kind;

typedef struct sb_inventory_item {
    sb_inventory_kind kind;
    char *name; /* of the volume */
    sbckpt_ram_block ram;
    sbckpt_disk *disk;
    sbckpt_external *external; /* held */
    const void *data;          /* owned if BYTES */
    size_t length;             /* of the data, or of an external drive */
} sb_inventory_item;

/* All zeros is an empty inventory. */
struct sbckpt_parts {
    sb_inventory_item *items;
    size_t count, capacity;
    int64_t guest_time_ns;
    sb_recording_cut recording;
    const sbckpt_page_use *uses;
    size_t use_count;
    sbckpt_error failure; /* the first */
};

void sb_inventory_clear(sbckpt_parts *inventory);

/* Whether both have the same items of a kind, in the same order. */
bool sb_inventory_agree(const sbckpt_parts *a, const sbckpt_parts *b, sb_inventory_kind kind);

/* Moves to `to` the bytes and constants of `from` whose names it does not have. */
void sb_inventory_merge(sbckpt_parts *to, sbckpt_parts *from);

/* uses.c. Turns the uses, if there are any, into an item. */
void sb_inventory_add_hints(sbckpt_parts *inventory);

/*
 * Adds the bytes and constants to a commit. `previous` is what the commit that it
 * builds on was given, or NULL; only what differs from that is written.
 */
int sb_inventory_write(const sbckpt_parts *inventory, const sbckpt_parts *previous,
                       sbckpt_commit *commit, sbckpt_error *error);

#endif
