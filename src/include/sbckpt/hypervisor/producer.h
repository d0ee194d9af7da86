/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The producer: checkpoints of a running machine. It has a thread of its own,
 * which drives the *host*, the program that runs the guest, through callbacks:
 *
 *   begin                       list the machine's parts, and hold them
 *     (log_sync, log_read..., log_done)...     rounds, while the guest runs
 *     pause
 *       save                    list the parts again, and save the devices
 *       log_sync, log_read..., log_done
 *       inspect
 *     resume
 *   end                         let go of the parts
 *
 * The producer holds no lock of its own in a callback, so callbacks may take
 * the host's locks and call any function here but close. Any thread may call
 * these functions. Only open and close wait. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_HYPERVISOR_PRODUCER_H
#define SBCKPT_HYPERVISOR_PRODUCER_H

#include <sbckpt/disk.h>
#include <sbckpt/hypervisor/external.h>
#include <sbckpt/hypervisor/pager.h>
#include <sbckpt/writer.h>

typedef struct sbckpt_producer sbckpt_producer;
typedef struct sbckpt_parts sbckpt_parts;

typedef enum sbckpt_save_kind {
    SBCKPT_SAVE_NOW = 0,   /* a checkpoint, of a running or a paused guest */
    SBCKPT_SAVE_LAST = 1,  /* the same, and the guest stays stopped */
    SBCKPT_SAVE_FINAL = 2, /* an image of the disks of a guest that has powered off */
    SBCKPT_SAVE_TIMED = 3, /* the producer's own, at each interval */
    SBCKPT_SAVE_DISKS = 4, /* an image of the disks of a guest that goes on */
} sbckpt_save_kind;

/*
 * The parts of a machine, listed by the host in `begin` and `save`. Names are
 * copied. A failure is remembered, and fails the checkpoint.
 */
SBCKPT_API void sbckpt_parts_add_ram(sbckpt_parts *parts, const sbckpt_ram_block *block);

/* The volume "disk/DRIVE". If `drive` starts with "medium/", it is the volume's whole name. */
SBCKPT_API void sbckpt_parts_add_disk(sbckpt_parts *parts, const char *drive, sbckpt_disk *disk);

/* The same for a drive that the host keeps. It counts as a disk below. */
SBCKPT_API void sbckpt_parts_add_external(sbckpt_parts *parts, const char *drive,
                                          sbckpt_external *external, uint64_t size_bytes);

/* A small volume, such as "state" or "machine", from either callback. It is copied. */
SBCKPT_API void sbckpt_parts_add_bytes(sbckpt_parts *parts, const char *name, const void *data,
                                       size_t length_bytes);

/*
 * A volume that does not change, such as "file/kernel", from either callback.
 * It is lent until `end`, and is not read again while its name, address and
 * length stay the same.
 */
SBCKPT_API void sbckpt_parts_add_constant(sbckpt_parts *parts, const char *name, const void *data,
                                          size_t length_bytes);

/* From `save`. */
SBCKPT_API void sbckpt_parts_set_guest_time(sbckpt_parts *parts, int64_t guest_time_ns);
/* From `save`, if the host counts how many the guest has executed. */
SBCKPT_API void sbckpt_parts_set_instructions(sbckpt_parts *parts, uint64_t instructions);

#define SBCKPT_PAGE_USES_MAX 262144

typedef struct sbckpt_page_use {
    const void *address; /* in a RAM block */
    uint64_t time_ns;    /* from the previous checkpoint to the first use */
} sbckpt_page_use;

/*
 * From `save`, if the host can tell: the pages that the guest has read or written
 * since the previous checkpoint. They become hints for restores of that one, so
 * they need not be exact. The list is lent until `end`.
 */
SBCKPT_API void sbckpt_parts_set_uses(sbckpt_parts *parts, const sbckpt_page_use *uses,
                                      size_t count);

/* On any thread; must not block. `failure` is NULL on success; else `id` may be "". */
typedef void sbckpt_saved_fn(void *opaque, const char *id, const sbckpt_error *failure);

/*
 * All run on the producer's thread, unless they say otherwise. One that
 * fails returns a negative errno value and puts the cause in error->message.
 */
typedef struct sbckpt_host {
    size_t size;

    /*
     * Adds every RAM block and disk, and keeps them mapped and open until `end`,
     * which is called if this returns 0. From then on the dirty log must be
     * running. -ECANCELED drops a TIMED checkpoint in silence: the guest is not
     * running. For FINAL and DISKS, RAM and bytes are ignored and the log is not read.
     */
    int (*begin)(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts, sbckpt_error *error);
    void (*end)(void *opaque);

    /*
     * One reading of the dirty log: log_sync, log_read for each slice of each
     * block, log_done. `paused` says that it is between pause and resume.
     *
     * log_read moves the log's bits for pages [first_page, first_page + count)
     * into `bits`: it ORs them in, and clears them in the log. `block` counts the
     * blocks in the order that `begin` added them. first_page is a multiple of
     * 64, and is bit 0 of bits[0]. Once log_done has returned, each write whose
     * bit was cleared must be in memory, and any later write must set its bit
     * again, at the latest when the guest is paused. log_sync and log_done may
     * be NULL.
     */
    void (*log_sync)(void *opaque, bool paused);
    void (*log_read)(void *opaque, size_t block, uint64_t first_page, uint64_t count,
                     uint64_t *bits, bool paused);
    void (*log_done)(void *opaque, bool paused);

    /*
     * For a host that must pause on a thread of its own, or NULL. Calls
     * `run(context)` there, once, and returns when that has. Every callback from
     * `pause` to `resume` is then made on that thread.
     */
    void (*run_pause)(void *opaque, void (*run)(void *context), void *context);

    /*
     * Stops all that writes to RAM or disks, with no disk request in flight,
     * until `resume`, which is called if this returns 0. It may keep a lock for
     * that long. -EAGAIN means not now, and it is soon called again; -ECANCELED is
     * as for `begin`; any other code refuses the checkpoint. The producer itself
     * puts the pause off while faults wait and none is answered.
     */
    int (*pause)(void *opaque, sbckpt_save_kind kind, sbckpt_error *error);

    /*
     * Adds the device state, and every RAM block and disk again, in the same
     * order. If those are not what `begin` added, the producer resumes, ends and
     * begins afresh. It may write to RAM. For FINAL and DISKS, only disks and
     * time count.
     */
    int (*save)(void *opaque, sbckpt_save_kind kind, sbckpt_parts *parts, sbckpt_error *error);

    /* The snapshot is captured, and the machine is exactly what `id` will hold. May be NULL. */
    void (*inspect)(void *opaque, const char *id);

    /*
     * Undoes `pause`; with `stay_stopped`, which follows a LAST that was
     * captured, the guest is left stopped. Returns how long the guest stood
     * still, or 0 to have the producer time the calls.
     */
    uint64_t (*resume)(void *opaque, bool stay_stopped);

    /*
     * A snapshot is stable (`failure` is NULL) or has failed. `id` is "" if it
     * failed before it had one. On any thread; must not block. May be NULL.
     */
    void (*settled)(void *opaque, const char *id, const sbckpt_error *failure);

    /*
     * Another process asked for a checkpoint and a stop, and the guest was left
     * stopped. Now exit, or after a failure let the guest run again. On any
     * thread; must not block. If NULL, such requests are refused.
     */
    void (*swapped_out)(void *opaque, const sbckpt_error *failure);

    /*
     * For a member of a group; if NULL, it can be in none. From when hold_frames
     * returns 0 until release_frames, nothing that the guest sends may leave the
     * host, and `save` adds what is held (see sbckpt_frames). A guest that stays
     * stopped keeps it until it runs. On any thread; release must not block.
     */
    int (*hold_frames)(void *opaque, sbckpt_error *error);
    void (*release_frames)(void *opaque);

    /*
     * Another process asks for an sbckpt_rewind() that `saves_first`. Call `done` once, with the
     * id that was saved, before the producer is closed; `id` is lent until then. On any thread;
     * must not block. If NULL, that is refused.
     */
    void (*rewind)(void *opaque, const char *id, sbckpt_saved_fn *done, void *context);
} sbckpt_host;

typedef struct sbckpt_producer_options {
    size_t size;
    const sbckpt_host *host; /* copied */
    void *opaque;            /* for its callbacks */
    sbckpt_pager *pager;     /* the process's one; it must outlive the producer */
    uint64_t interval_ns;    /* default: on request only */
    uint64_t memory_bytes;   /* staging and the writer together; default 512 MiB, at least 32 */
    sbckpt_codec codec;
    bool append; /* add to a series that exists */
    /* Automatic retention, as in sbckpt_prune_options. It also frees the space. Default: none. */
    uint64_t keep_last, keep_within_ns;
} sbckpt_producer_options;

/*
 * Becomes the writer of `series`, as sbckpt_writer_open() does, sharing it with
 * a disk of the same store handle. It calls nothing back yet. Disks, and the
 * snapshot that the pager restores, must be of this store handle too. Warnings
 * go to its on_warning.
 */
SBCKPT_API int sbckpt_producer_open(sbckpt_store *store, const char *series,
                                    const sbckpt_producer_options *options,
                                    sbckpt_producer **producer, sbckpt_error *error);

/*
 * Call once the machine is built and any restore is done. -EEXIST if the series
 * has snapshots, unless `append` is set or the pager restored its newest
 * checkpoint. The first timed checkpoint comes one interval later.
 */
SBCKPT_API int sbckpt_producer_start(sbckpt_producer *producer, sbckpt_error *error);

/* 0 means on request only. */
SBCKPT_API void sbckpt_producer_set_interval(sbckpt_producer *producer, uint64_t interval_ns);

typedef struct sbckpt_save_options {
    size_t size;
    sbckpt_save_kind kind; /* not TIMED */
    const char *tag;
    /*
     * Each may be NULL, and is otherwise called exactly once, in this order. If
     * a LAST is captured and then fails, the host should let the guest run again.
     */
    sbckpt_saved_fn *on_captured; /* the pause is over */
    sbckpt_saved_fn *on_settled;  /* stable, or failed */
    void *opaque;
    bool before_exit; /* a group that is still getting ready fails, rather than keep it waiting */
} sbckpt_save_options;

/*
 * Queues a snapshot. If this fails, nothing is called back. A FINAL of a machine
 * with no disks is an image with no volumes, which still says that the job is done.
 */
SBCKPT_API int sbckpt_producer_save(sbckpt_producer *producer, const sbckpt_save_options *options,
                                    sbckpt_error *error);

typedef struct sbckpt_producer_status {
    size_t size;
    uint64_t interval_ns;
    uint64_t achieved_interval_ns;     /* between the last two timed checkpoints */
    bool throttled;                    /* the interval is lengthened, as the store is behind */
    bool copy_on_write;                /* write protection is to be had */
    uint64_t captured, stable, failed; /* counts of snapshots */

    /* Of the last one captured; pages are those of RAM. */
    char last_id[SBCKPT_ID_BYTES]; /* or "" */
    uint64_t pause_ns;
    uint64_t rounds;
    uint64_t dirty_pages;
    uint64_t precopied_pages; /* ahead of the pause */
    uint64_t paused_pages;    /* copied in it */
    uint64_t protected_pages; /* write-protected in it */
    uint64_t cow_pages;       /* of those: copied because the guest wrote */
    uint64_t spilled_pages;   /* staged on the local disk */

    uint64_t max_pause_ns;
    char last_stable_id[SBCKPT_ID_BYTES]; /* or "" */
    uint64_t backlog;                     /* snapshots captured and not settled */
    uint64_t backlog_bytes;               /* of packs that await the store, with the next */
    uint64_t backlog_spilled_bytes;
} sbckpt_producer_status;

/* Fills as much as status->size has room for: start from SBCKPT_INIT(). */
SBCKPT_API void sbckpt_producer_get_status(sbckpt_producer *producer,
                                           sbckpt_producer_status *status);

/*
 * Takes no more checkpoints: those not yet captured fail with -ECANCELED, but a
 * FINAL that is queued is still taken. When all have settled, `on_stopped`, which
 * may be NULL, is called on any thread, perhaps before this returns. It is the
 * last callback. Call this at most once.
 */
SBCKPT_API void sbckpt_producer_stop(sbckpt_producer *producer, void (*on_stopped)(void *opaque),
                                     void *opaque);

/*
 * Stops, waits, and frees. Fails if the last snapshot that was captured, or a
 * FINAL, did not become stable. Until `on_stopped` the host's callbacks may run,
 * so either wait for that first or hold no lock that they need.
 */
SBCKPT_API int sbckpt_producer_close(sbckpt_producer *producer, sbckpt_error *error);

#endif
