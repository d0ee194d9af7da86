/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Waits for one snapshot, until it is listed or can no longer come.
 *
 * A thousand jobs may wait on one series, and a watch for each would have every checkpoint wake
 * them all. So a waiter polls. It learns the series' pace, and sleeps through most of the time
 * until its number is due.
 */
#include "catalog/follow.h"

/* It is late by at most about this part of its wait, or of an interval. */
#define LATENESS_DIVISOR 8

/* The shortest sleeps: for what is about to be listed, once it has a pace, and for the rest. */
#define IMMINENT_NS (2 * SB_MILLISECOND)
#define PACED_NS (25 * SB_MILLISECOND)
#define DISTANT_NS (250 * SB_MILLISECOND)
#define SLEEP_NS_MAX (2 * SB_SECOND)

typedef struct waiter {
    sb_follower follower; /* first, for SB_AUTO_FOLLOWER */
    sb_id id;
    uint64_t start_ns;
    uint64_t first_number, first_ns; /* where the series was when it was first seen to have begun */
} waiter;

/* Returns 0 if what the id names may yet come. */
static int hope_check(const sb_follower *follower, const sb_id *id, sbckpt_error *error)
{
    const sb_series *series = &follower->series;
    bool closed = sb_series_has_begun(series) && series->writer.id == 0;
    bool dead = follower->writer_is_dead && (sb_series_has_begun(series) || series->reserved > 0);
    if (id->number && id->number <= series->settled)
        return sb_entry_unknown(follower->store, id, series, error);
    if (!closed && !dead)
        return 0;

    int code = sb_entry_unknown(follower->store, id, series, error);
    if (dead)
        sb_error_suffix(error, ", and its writer (%s) has died", series->writer.name);
    else
        sb_error_suffix(error, ", and its writer has closed the series");
    return code;
}

static uint64_t reached_number(const sb_series *series)
{
    return sb_max(series->latest, series->settled);
}

/* The mean time between its snapshots, or 0 if none has come during the wait. */
static uint64_t pace_ns(waiter *self, uint64_t now_ns)
{
    uint64_t reached = reached_number(&self->follower.series);
    if (self->first_number == 0 || reached < self->first_number) {
        self->first_number = reached;
        self->first_ns = now_ns;
    }
    uint64_t count = reached - self->first_number;
    return count == 0 ? 0 : (now_ns - self->first_ns) / count;
}

static uint64_t sleep_ns(waiter *self)
{
    uint64_t now_ns = sb_now_ns(), interval_ns = pace_ns(self, now_ns);
    uint64_t patience_ns = sb_min((now_ns - self->start_ns) / LATENESS_DIVISOR, SLEEP_NS_MAX);
    if (self->id.number == 0)
        return sb_max(patience_ns, PACED_NS);

    uint64_t number = self->id.number, reached = reached_number(&self->follower.series);
    uint64_t before = number - sb_min(number, reached + 1); /* snapshots that come first */
    if (interval_ns == 0)
        return sb_max(patience_ns, before == 0 && reached > 0 ? IMMINENT_NS
                                   : number == 1              ? PACED_NS
                                                              : DISTANT_NS);
    /* The pace may quicken, so it sleeps only half of the way, and less while the wait is young. */
    double halfway_ns = (double)interval_ns * ((double)before / 2 + 1.0 / LATENESS_DIVISOR);
    uint64_t most_ns = sb_max(sb_min(4 * patience_ns, SLEEP_NS_MAX), DISTANT_NS);
    return halfway_ns < (double)most_ns ? sb_max((uint64_t)halfway_ns, PACED_NS) : most_ns;
}

int sbckpt_snapshot_wait(sbckpt_store *store, const char *text, uint64_t limit_ns,
                         char resolved[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    waiter self = {.start_ns = sb_now_ns()};
    sb_series *series = &self.follower.series;
    sb_typed_id typed;
    SB_TRY(sb_typed_id_parse(text, &typed, error));
    self.id = typed.base;
    SB_TRY(sb_follower_start(&self.follower, store, self.id.series, error));
    for (;;) {
        SB_AUTO_ENTRY sb_entry entry = {0};
        if (self.id.number <= series->latest)
            SB_TRY(sb_entry_look(store, &self.id, series, &entry, error));
        /* Until its time has come, a later snapshot may yet be the one that is meant. */
        bool is_early = typed.is_by_time && sb_wall_ns() < typed.time_ns &&
                        hope_check(&self.follower, &self.id, NULL) == 0;
        if (entry.message && !is_early && (typed.is_by_time || typed.generations > 0))
            return sbckpt_snapshot_resolve(store, text, resolved, error);
        if (entry.message && !is_early) {
            memcpy(resolved, entry.id, SBCKPT_ID_BYTES);
            return 0;
        }
        SB_TRY(hope_check(&self.follower, &self.id, error));

        uint64_t waited_ns = sb_now_ns() - self.start_ns;
        if (limit_ns && waited_ns >= limit_ns)
            return sb_fail(error, -ETIMEDOUT, "%s has not come after %.1f s", text,
                           (double)limit_ns / SB_SECOND);
        uint64_t left_ns = limit_ns ? limit_ns - waited_ns : UINT64_MAX;
        SB_TRY(sb_follower_poll(&self.follower, sb_min(sleep_ns(&self), left_ns), error));
    }
}
