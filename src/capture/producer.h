/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The producer, as its own files see it. */
#ifndef SB_CAPTURE_PRODUCER_H
#define SB_CAPTURE_PRODUCER_H

#include "capture/drives.h"
#include "capture/memory.h"
#include "gc/standing.h"
#include "group/member.h"

/* One snapshot, from when it is asked for until it has settled. */
typedef struct sb_order {
    struct sb_order *next;
    sbckpt_producer *producer;
    sbckpt_save_options options; /* its tag is the next, or NULL */
    char tag[SBCKPT_NAME_MAX + 1];
    sb_request *request; /* if another process asked */
    sb_member *member;   /* if it is for a group's cut */
    bool is_captured;
    sb_cuts cuts;
} sb_order;

/* When timed checkpoints are due, and whether they keep up. */
typedef struct sb_pace {
    uint64_t due_ns;
    uint64_t last_start_ns; /* or 0 */
    unsigned late_in_a_row;
    uint64_t warned_ns; /* or 0 */
} sb_pace;

struct sbckpt_producer {
    sbckpt_producer_options options;
    sbckpt_host host;
    char series[SBCKPT_NAME_MAX + 1];
    sbckpt_store *store; /* the writer keeps it alive */
    sbckpt_writer *writer;
    sb_standing *standing; /* or NULL */
    sb_member *member;     /* in the latest cut, or NULL; the request handler's */
    pthread_t thread;

    /* The thread's own. */
    sb_memory *memory;
    sb_drives drives;
    sbckpt_parts written; /* the bytes and constants of the commit `written_serial` */
    uint64_t written_serial;

    pthread_mutex_t lock; /* never held in a callback */
    pthread_cond_t changed;
    bool started;
    atomic_bool stopping;
    void (*on_stopped)(void *opaque);
    void *stopped_opaque;
    sb_order *queue;
    unsigned open_orders;
    sb_pace pace;
    sbckpt_producer_status status;
    sbckpt_error loss; /* why the newest snapshot that should be stable is not */
};

/* order.c */

/* NULL if there is no memory. Under the lock. */
sb_order *sb_order_new(sbckpt_producer *producer, const sbckpt_save_options *options);

/* Tells all who wait for it that the pause is over. */
void sb_order_captured(sb_order *order, const char *id, uint64_t pause_ns);

/* Tells all who wait for it, and frees it. An sb_settled_fn. */
void sb_order_settle(void *order, const char *id, const sbckpt_stats *stats,
                     const sbckpt_error *failure);

/* Puts an order in the queue. `request` and `member` may be NULL. */
int sb_order_queue(sbckpt_producer *producer, const sbckpt_save_options *options,
                   sb_request *request, sb_member *member, sbckpt_error *error);

/* An sb_request_fn, given the producer. */
void sb_order_on_request(void *producer, sb_request *request, bool stop);

/* schedule.c */

/* The producer's thread. */
void *sb_schedule_run(void *producer);

/* checkpoint.c */

/* Takes the snapshot, and sees to it that the order is settled. */
void sb_checkpoint_take(sb_order *order);

#endif
