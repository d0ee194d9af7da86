/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A member's go-between with the store: a thread that keeps the member's seat up to
 * date, and passes on what the other seats and the group's series say. It is apart
 * from the member so that a store that hangs keeps no deadline waiting.
 */
#ifndef SB_GROUP_LIAISON_H
#define SB_GROUP_LIAISON_H

#include "group/seat.h"

typedef struct sb_liaison sb_liaison;

typedef struct sb_news {
    sb_stage all_reached;
    bool has_failure; /* a member has given up */
    sb_fate fate;
} sb_news;

/* After each successful look, on the liaison's thread. Must not block. */
typedef void sb_news_fn(void *opaque, const sb_news *news);

/* `invitation` is lent until it is freed. This reads from the store. */
int sb_liaison_start(sbckpt_store *store, const Pb__Invitation *invitation, sb_news_fn *on_news,
                     void *opaque, sb_liaison **liaison, sbckpt_error *error);

/* Never waits. */
void sb_liaison_report(sb_liaison *liaison, const sb_seat *seat);

/* First delivers the last report, unless the cut is over or the store keeps failing. */
void sb_liaison_free(sb_liaison *liaison);

#endif
