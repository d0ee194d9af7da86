/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Who holds a lease, and whether they live. That is judged by watching their
 * heartbeat against the watcher's own monotonic clock, so that no two clocks
 * are compared. A wrong verdict costs the holder its lease, and never data.
 *
 * Holders and watchdogs are plain values, each for one thread at a time.
 */
#ifndef SB_CATALOG_HOLDER_H
#define SB_CATALOG_HOLDER_H

#include "catalog/table.h"

/* A holder renews this many times within its lease's duration. */
#define SB_BEATS 10
/* One that is still running is never taken for dead before it has missed this many. */
#define SB_BEATS_MISSED_MIN 3

/* The message Holder of format.proto, as a plain value. An `id` of 0 is nobody. */
typedef struct sb_holder {
    uint64_t id;
    char name[160];
    uint64_t pid_space, start_ticks;
    uint32_t pid;
    uint64_t beat, duration_ns;
    int64_t beat_time_ns, since_ns;
} sb_holder;

/* This process, with a new id. */
sb_holder sb_holder_new(uint64_t duration_ns);
void sb_holder_beat(sb_holder *holder);

/* Returns `storage`, which points into `holder`; or NULL for nobody. */
Pb__Holder *sb_holder_to_message(const sb_holder *holder, Pb__Holder *storage);
sb_holder sb_holder_from_message(const Pb__Holder *message);

/*
 * Whether its last beat is recent by the wall clock, which may be ahead of the holder's or behind
 * it. That may choose whom to watch or to show, and never declares anyone dead.
 */
bool sb_holder_looks_fresh(const sb_holder *holder);

/* A guess for listings, which cannot wait for a beat. On the holder's own host it is right. */
bool sb_holder_looks_alive(const sb_holder *holder);

typedef enum sb_life {
    SB_LIFE_UNKNOWN, /* look again in a moment */
    SB_LIFE_ALIVE,   /* there has been a beat since the last look */
    SB_LIFE_DEAD,
} sb_life;

/* One watcher's memory of one holder. It starts out zeroed. */
typedef struct sb_watchdog {
    uint64_t id, beat, looked_ns, silent_ns;
} sb_watchdog;

/* Call it with a freshly read holder, several times within each beat. */
sb_life sb_watchdog_look(sb_watchdog *watchdog, const sb_holder *holder);

/* How long to sleep between looks. */
uint64_t sb_watchdog_period_ns(const sb_holder *holder);

#endif
