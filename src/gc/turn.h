/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A collector's turn is the time for which SB_COLLECTOR_KEY is its own, and so no
 * lease shrinks or goes. Anyone may end it; the collector then finds that out
 * when it comes to end the turn itself, and uses nothing that it read.
 */
#ifndef SB_GC_TURN_H
#define SB_GC_TURN_H

#include "catalog/lease.h"
#include "gc/throttle.h"

/* All zeros is a turn that was not taken: beating and ending it do nothing. */
typedef struct sb_turn {
    sb_throttle *throttle;
    sb_holder holder;
    sb_buffer stored;
    uint64_t beat_ns;
} sb_turn;

/* Waits until it is nobody's turn. It ends that of a dead collector. */
int sb_turn_outwait(sb_throttle *throttle, sbckpt_error *error);

int sb_turn_take(sb_turn *turn, sb_throttle *throttle, sbckpt_error *error);
/* These two fail with -ESTALE if the turn was lost. The first is cheap: call it often. */
int sb_turn_beat(sb_turn *turn, sbckpt_error *error);
int sb_turn_end(sb_turn *turn, sbckpt_error *error);
/* Gives up a turn that has not ended, as far as the store allows. */
void sb_turn_free(sb_turn *turn);

#endif
