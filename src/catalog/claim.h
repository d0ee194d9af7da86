/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A claim makes this process the only writer of a series. It is kept in the
 * series' record, where a thread renews it, and it hands out snapshot numbers.
 * Writers of one store handle can share it. Any thread may call anything.
 *
 * A collector *fences* a claim before it ends a lease of that writer. A change
 * made with SB_EPOCH_ANY lifts the fence, but starts a new *epoch*. A writer
 * renews its lease within an epoch before it publishes in that epoch.
 */
#ifndef SB_CATALOG_CLAIM_H
#define SB_CATALOG_CLAIM_H

#include "catalog/request.h"

#define SB_EPOCH_ANY UINT64_MAX
/* How far checkpoints can run ahead of the store, and so the longest gap that a crash leaves. */
#define SB_NUMBERS_RESERVED 32

typedef struct sb_claim sb_claim;

/*
 * Watches a series' writer until there is none, or it is seen to be dead; then
 * `series` has its last heartbeat. -EBUSY names a living one.
 */
int sb_writer_outwait(sbckpt_store *store, sb_series *series, sbckpt_error *error);

/* -EBUSY names a living writer. A dead one is waited out. */
int sb_claim_acquire(sbckpt_store *store, const char *series, bool shared, sb_claim **claim,
                     sbckpt_error *error);
sb_claim *sb_claim_ref(sb_claim *claim);
void sb_claim_release(sb_claim *claim);

/* None of these waits for the store. */
sb_series sb_claim_view(sb_claim *claim);
uint64_t sb_claim_id(const sb_claim *claim);
uint64_t sb_claim_epoch(sb_claim *claim);
sb_inbox *sb_claim_inbox(sb_claim *claim);

/* Holds other writers back. True if a dead process may have left a journal to deal with. */
bool sb_claim_take_journal(sb_claim *claim);
/* Follows each such call. If it did not succeed, the next writer tries. */
void sb_claim_journal_done(sb_claim *claim, bool succeeded);

/*
 * As sb_series_change(), and renews the claim. `change` may be NULL. `number`,
 * unless 0, is the one that the change publishes. -EAGAIN if the epoch is over;
 * -EBUSY if the claim is lost for good.
 */
int sb_claim_change(sb_claim *claim, uint64_t epoch, uint64_t number, sb_series_change_fn *change,
                    void *opaque, sbckpt_error *error);

/* Starts or stops keeping numbers in reserve, from the next change on. Calls nest. */
void sb_claim_reserve(sb_claim *claim, bool on);
bool sb_claim_has_reserve(sb_claim *claim);

/* The next number. One that is to be `announced` comes from the reserve, or is -EAGAIN. */
int sb_claim_number_take(sb_claim *claim, bool announced, uint64_t *number, sbckpt_error *error);
/* The number is published, or will not be. One that nobody has seen may be `reused`. */
void sb_claim_number_settle(sb_claim *claim, uint64_t number, bool reused);

#endif
