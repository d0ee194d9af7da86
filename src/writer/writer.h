/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The writer as the producer and the disks use it: commits that settle in the
 * background, numbers that are announced early, and requests from afar.
 *
 * Commits form a chain. Each builds on the newest earlier one that had not
 * failed when it began, and settles after it. When one fails, so does every
 * later one that has begun. So a source of pages keeps what it gave to each
 * commit until that is stable, and gives the next one all that it gave to
 * commits with serials above sb_commit_base_serial().
 *
 * add_volume, announce and end never wait for the store. begin waits a moment at
 * most, and only in an idle writer, for news of damage. write and zero wait only
 * while the queues are full.
 *
 * A writer has one open commit at a time, and one thread at a time may use that.
 */
#ifndef SB_WRITER_H
#define SB_WRITER_H

#include "catalog/request.h"

typedef struct sb_writer_mode {
    bool shares_series; /* with other such writers of the same store handle */
    bool announces;     /* keeps numbers in reserve for sb_commit_announce() */
    bool spills;        /* finished packs wait on the local disk when the store is behind */
} sb_writer_mode;

int sb_writer_open(sbckpt_store *store, const char *series, const sbckpt_writer_options *options,
                   sb_writer_mode mode, sbckpt_writer **writer, sbckpt_error *error);

/* The series as this process knows it now. Its strings are not set. Any thread; never waits. */
sbckpt_series_info sb_writer_series(sbckpt_writer *writer);

/* The writer lock of the series. It stays the writer's, so the caller does not release it. */
struct sb_writer_lock *sb_writer_get_lock(const sbckpt_writer *writer);

/* Bytes of packs a second, from now on; 0 for no limit. Any thread; never waits. */
void sb_writer_set_rate(sbckpt_writer *writer, uint64_t rate_bytes);

/* Whether `snapshot` belongs to the writer's series itself, not to a namesake. */
bool sb_writer_owns(const sbckpt_writer *writer, const sbckpt_snapshot *snapshot);

/* Lets later writes be deduplicated against a volume. It reads from the store. */
int sb_writer_learn(sbckpt_writer *writer, const sbckpt_volume *volume, sbckpt_error *error);

/* Opens the newest stable commit, even if it is a journal base. Not from an sb_settled_fn. */
int sb_writer_open_stable(sbckpt_writer *writer, sbckpt_snapshot **snapshot, sbckpt_error *error);

/*
 * If the writer's lease may have lapsed, waits until it has one again, so that the next commit
 * does not fail for that. A failure is left for that commit to meet.
 */
void sb_writer_await_lease(sbckpt_writer *writer);

/* Waits until every commit that was ended has settled. Any thread. */
void sb_writer_drain(sbckpt_writer *writer);

typedef struct sb_backlog {
    unsigned commits;      /* begun, and not settled */
    uint64_t memory_bytes; /* of packs that await the store */
    uint64_t spilled_bytes;
    bool can_announce; /* a number is in reserve */
} sb_backlog;

/* Any thread; never waits. */
sb_backlog sb_writer_backlog(sbckpt_writer *writer);

/* Waits while more than so many bytes of packs are spilled. Fails once the commit has. */
int sb_commit_await_uploads(sbckpt_commit *commit, uint64_t spilled_bytes, sbckpt_error *error);

static inline void sb_commit_abort_pointer(sbckpt_commit **commit)
{
    sbckpt_commit_abort(*commit);
}

/* Gives a commit up at the end of the block, unless it has been taken out to be ended. */
#define SB_AUTO_COMMIT SB_CLEANUP(sb_commit_abort_pointer)

/* Serials count a writer's commits from 1. */
uint64_t sb_commit_serial(const sbckpt_commit *commit);
/* The commit that this one builds on; or 0 if there is none, or that one is damaged. */
uint64_t sb_commit_base_serial(const sbckpt_commit *commit);
/* The newest stable commit, or 0. Any thread. */
uint64_t sb_writer_stable_serial(sbckpt_writer *writer);

/*
 * Whether a volume has known damage, in which case a commit that starts from it
 * should be given every page that is at hand. Reads only if the store has some.
 */
int sb_commit_finds_damage(sbckpt_commit *commit, const sbckpt_volume *volume, bool *is_damaged,
                           sbckpt_error *error);

/* Gives the commit its id now. -EAGAIN if the store is too far behind for that. */
int sb_commit_announce(sbckpt_commit *commit, char id[SBCKPT_ID_BYTES], sbckpt_error *error);

typedef enum sb_publish {
    SB_PUBLISH_SNAPSHOT,     /* leaves the journal alone */
    SB_PUBLISH_JOURNAL_BASE, /* unlisted: replaces the journal up to `journal_position` */
    SB_PUBLISH_COMPACTION,   /* a snapshot that replaces the whole journal */
} sb_publish;

/*
 * Called exactly once, in order, on the writer's thread. `id` is "" for a journal base
 * and for a failure that was never announced. `failure` is NULL on success.
 */
typedef void sb_settled_fn(void *opaque, const char *id, const sbckpt_stats *stats,
                           const sbckpt_error *failure);

typedef struct sb_commit_ending {
    sbckpt_commit_info info;
    sb_publish publish;
    const struct sb_entry *original; /* of another store: it gives the number and all of `info` */
    const struct sb_ties *ties;      /* to a group, or NULL; lent until it has settled */
    uint64_t journal_position;
    uint64_t pause_ns, precopied_pages, cow_pages;
    const sbckpt_error *failure; /* if set, the commit fails with it */
    sb_settled_fn *on_settled;   /* may be NULL */
    void *opaque;
} sb_commit_ending;

/* Hands the commit over to the writer, which frees it. */
void sb_commit_end(sbckpt_commit *commit, const sb_commit_ending *ending);

/* The same, and waits. `on_settled` is not used; `id` may be NULL. */
int sb_commit_end_sync(sbckpt_commit *commit, const sb_commit_ending *ending,
                       char id[SBCKPT_ID_BYTES], sbckpt_error *error);

/*
 * Has the requests of sbckpt_series_request() go to `handler`. Of writers that
 * share a series, one that announces is preferred. Given NULL, returns once the
 * old handler is no longer running.
 */
void sb_writer_on_request(sbckpt_writer *writer, sb_request_fn *handler, void *opaque);

#endif
