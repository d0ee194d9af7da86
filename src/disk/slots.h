/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The spill file of a disk, as counted slots of one page each. A slot is written
 * once, by whoever took it, and is reused only when nothing holds it. So those
 * who hold slots read them without a lock. Any thread may call these.
 */
#ifndef SB_DISK_SLOTS_H
#define SB_DISK_SLOTS_H

#include "disk/vector.h"

typedef struct sb_slots sb_slots;
typedef uint32_t sb_slot;

int sb_slots_open(sb_slots **slots, sbckpt_error *error);
void sb_slots_close(sb_slots *slots);

/* All or none. Each is held once, and its space is reserved in the file system. */
int sb_slots_take(sb_slots *slots, sb_slot *taken, size_t count, sbckpt_error *error);
void sb_slots_hold(sb_slots *slots, sb_slot first, uint64_t count);
void sb_slots_release(sb_slots *slots, sb_slot first, uint64_t count);
void sb_slots_release_list(sb_slots *slots, const sb_slot *list, size_t count);
uint64_t sb_slots_held_bytes(sb_slots *slots);

/* Whether the kernel has lately made writers wait, as it does when memory is full of their data. */
bool sb_slots_are_congested(const sb_slots *slots);

/* Fills the listed slots with the pages of `vector` from `at` on. */
int sb_slots_write(sb_slots *slots, const sb_slot *list, size_t count, sb_vector vector,
                   uint64_t at, sbckpt_error *error);

/*
 * Reads from `position` in the file. Unless it `may_wait`, returns SBCKPT_PENDING
 * for data that is no longer in memory.
 */
int sb_slots_read(sb_slots *slots, uint64_t position, uint64_t length, sb_vector vector,
                  uint64_t at, bool may_wait, sbckpt_error *error);

#endif
