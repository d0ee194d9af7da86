/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A producer takes snapshots of a running machine, which it reaches through the callbacks of its
 * *host*, such as QEMU.
 *
 * Any thread may queue a save request. The producer's own thread takes them one at a time
 * (schedule.c), captures the machine into a commit (checkpoint.c), and hands that to the writer,
 * so that the next can begin before this one is stable. Each request is settled exactly once,
 * which frees it: on the writer's thread, or on the producer's if nothing was captured.
 *
 * The producer owns its writer, its retention and its record of memory and drives. It borrows the
 * pager.
 */
#ifndef SB_CAPTURE_PRODUCER_H
#define SB_CAPTURE_PRODUCER_H

#include "capture/drives.h"
#include "capture/memory.h"
#include "gc/retention.h"
#include "group/member.h"

/* A save request: one snapshot, from when it is asked for until it has settled. */
typedef struct sb_save_request {
    struct sb_save_request *next;
    sbckpt_producer *producer;
    sbckpt_save_options options; /* options.tag is NULL, or points to `tag` */
    char tag[SBCKPT_NAME_MAX + 1];
    sb_request *remote; /* if another process asked */
    sb_member *member;  /* if it is for a group's cut */
    bool is_captured;
    sb_cuts cuts;
} sb_save_request;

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
    sb_retention *retention; /* or NULL */
    sb_member *member;       /* in the latest cut, or NULL; the request handler's */
    pthread_t thread;

    /* The thread's own, or else its holder's. */
    sb_memory *memory;
    sb_drives drives;
    sbckpt_parts written; /* the bytes and constants of the commit `written_serial` */
    uint64_t written_serial;
    uint64_t rewound_serial; /* the last stable commit before the pager got its origin */

    pthread_mutex_t lock; /* never held in a callback */
    pthread_cond_t changed;
    bool started;
    bool is_busy;   /* the thread is not waiting for work */
    bool is_wanted; /* someone waits to hold it, so no timed checkpoint begins */
    bool is_held;
    uint64_t first_number; /* of its snapshots, or 0 */
    atomic_bool stopping;
    void (*on_stopped)(void *opaque);
    void *stopped_opaque;
    sb_save_request *queue;
    unsigned open_saves;
    sb_pace pace;
    sbckpt_producer_status status;
    sbckpt_error loss; /* why the newest snapshot that should be stable is not */
};

/* save_request.c */

/* Call it under the producer's lock. Returns NULL if there is no memory. */
sb_save_request *sb_save_request_new(sbckpt_producer *producer, const sbckpt_save_options *options);

/* Tells all who wait for it that the pause is over. */
void sb_save_request_captured(sb_save_request *save, const char *id, uint64_t pause_ns);

/* Tells all who wait for it, and frees it. An sb_settled_fn. */
void sb_save_request_settle(void *save, const char *id, const sbckpt_stats *stats,
                            const sbckpt_error *failure);

/* Handles a request from another process. It is an sb_request_fn. */
void sb_save_request_on_request(void *producer, sb_request *request, bool stop);

/* schedule.c */

/* The producer's thread. */
void *sb_schedule_run(void *producer);

/*
 * Waits until all that was asked for has settled, and keeps the thread from beginning more until
 * the release. One thread at a time may hold a producer.
 */
int sb_producer_hold(sbckpt_producer *producer, uint64_t deadline_ns, sbckpt_error *error);
void sb_producer_release(sbckpt_producer *producer);

/* checkpoint.c */

/* Takes the snapshot, and sees to it that the save request is settled. */
void sb_checkpoint_take(sb_save_request *save);

#endif
