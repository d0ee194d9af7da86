/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Rewinding: putting a running machine at another of its checkpoints, in place. The
 * rewinder drives the host through callbacks:
 *
 *   begin                      check the checkpoint, and list the machine's parts
 *     log_sync, log_read..., log_done          while the guest runs
 *     pause
 *       save                   if the rewind may have to be undone
 *       reset, changed..., load
 *       reset, changed..., load                again, to undo it
 *     resume
 *   end
 *
 * The log is also read in the pause. A process has one rewinder, and one thread at a
 * time may use it. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_HYPERVISOR_REWIND_H
#define SBCKPT_HYPERVISOR_REWIND_H

#include <sbckpt/hypervisor/producer.h>

typedef struct sbckpt_rewinder sbckpt_rewinder;

typedef enum sbckpt_rewound {
    SBCKPT_REWOUND_NOT = 0,    /* nothing was touched */
    SBCKPT_REWOUND_WHOLE = 1,  /* the machine is the checkpoint's */
    SBCKPT_REWOUND_UNDONE = 2, /* it is as it was, though its devices were reset and loaded */
    SBCKPT_REWOUND_PARTLY = 3, /* it is neither, and must not run until it is rewound or reset */
} sbckpt_rewound;

/* They are called as those of sbckpt_host are, but on the thread that rewinds. */
typedef struct sbckpt_rewind_host {
    size_t size;

    /*
     * Fails unless `target` is of this machine, and reads what `load` needs of it. Then
     * as in sbckpt_host. A block that can be resized is added with its size in `target`.
     */
    int (*begin)(void *opaque, sbckpt_snapshot *target, sbckpt_parts *parts, sbckpt_error *error);
    void (*end)(void *opaque);

    /* These five are as in sbckpt_host, and so are the same ones optional. */
    void (*log_sync)(void *opaque, bool paused);
    void (*log_read)(void *opaque, size_t block, uint64_t first_page, uint64_t count,
                     uint64_t *bits, bool paused);
    void (*log_done)(void *opaque, bool paused);
    void (*run_pause)(void *opaque, void (*run)(void *context), void *context);
    int (*pause)(void *opaque, sbckpt_error *error);

    /* Keeps the devices' state, for a load that `undoes`. */
    int (*save)(void *opaque, sbckpt_error *error);
    /* Makes the devices ready to load. Whatever that writes to RAM must reach the log. */
    void (*reset)(void *opaque, bool undoes);
    /* Pages of a block have new contents, of which the log knows nothing. */
    void (*changed)(void *opaque, size_t block, uint64_t first_page, uint64_t count);
    /* Loads the devices. RAM is ready; the disks follow, and may then change in size. */
    int (*load)(void *opaque, bool undoes, sbckpt_error *error);

    void (*resume)(void *opaque, sbckpt_rewound outcome);
} sbckpt_rewind_host;

/* `host` is copied. The pager must outlive the rewinder. */
SBCKPT_API int sbckpt_rewinder_new(sbckpt_pager *pager, const sbckpt_rewind_host *host,
                                   void *opaque, sbckpt_rewinder **rewinder, sbckpt_error *error);
SBCKPT_API void sbckpt_rewinder_free(sbckpt_rewinder *rewinder);

typedef struct sbckpt_rewind_options {
    size_t size;
    sbckpt_store *store;       /* the handle of the disks, of the producer and of any restore */
    sbckpt_producer *producer; /* if one is at work; none may be opened or closed meanwhile */
    bool kernel_uses_ram;      /* the pager's allow_user_mode no longer holds */
    bool saves_first; /* the producer takes a checkpoint, whose retention cannot cost the target */
    uint64_t copy_bytes; /* if more of a block differs, it is loaded lazily; default 64 MiB */
} sbckpt_rewind_options;

typedef struct sbckpt_rewind_result {
    size_t size;
    char id[SBCKPT_ID_BYTES];       /* as SERIES@N */
    char saved_id[SBCKPT_ID_BYTES]; /* or "" */
    uint64_t pause_ns;
    uint64_t copied_pages;  /* of RAM, in the pause */
    uint64_t dropped_pages; /* of RAM, left to be loaded when they are touched */
} sbckpt_rewind_result;

/*
 * Waits until the producer's checkpoints have settled, and rewinds. The next one has `id` as its
 * parent. When it returns, durable disks are rewound in the store too; if only that fails, the
 * message says so. After any other failure the machine is as it was, unless `resume` said PARTLY.
 *
 * The dirty log must go on running afterwards, or else call sbckpt_pager_forget_writes().
 * `result` may be NULL.
 */
SBCKPT_API int sbckpt_rewind(sbckpt_rewinder *rewinder, const char *id,
                             const sbckpt_rewind_options *options, sbckpt_rewind_result *result,
                             sbckpt_error *error);

#endif
