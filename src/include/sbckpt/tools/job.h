/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Jobs: running a guest from a checkpoint in the patched QEMU, as "cpstore restore" does. Include
 * <sbckpt/tools.h>, not this file.
 *
 * A job is made, prepared, started and waited for, in that order and once each. After a failure it
 * can only report and be freed. One thread at a time may use it, but for sbckpt_job_signal().
 *
 * QEMU is a child of the caller, with the same environment and standard streams. It is killed if
 * the thread that started it ends. The caller must neither reap it nor ignore SIGCHLD.
 */
#ifndef SBCKPT_TOOLS_JOB_H
#define SBCKPT_TOOLS_JOB_H

#include <sbckpt/tools/task.h>

typedef struct sbckpt_job sbckpt_job;

/* Most are the options of "cpstore restore" of the same names. Any may be left out. */
typedef struct sbckpt_job_options {
    size_t size;
    const sbckpt_task *task; /* only to find QEMU, unless SBCKPT_QEMU names it */
    char *const *arguments;  /* for QEMU, where they take the place of the checkpoint's */
    size_t argument_count;
    const char *store, *user; /* by which QEMU connects; by default as it would by itself */

    bool wait;            /* for the checkpoint, and for the snapshot of `until` */
    const char *until;    /* "next", or the id of a later snapshot of the series */
    uint64_t duration_ns; /* without `until`, the guest time after which to stop */

    bool exact;  /* replay the recording as far as `until`, which must be given */
    bool hold;   /* with `until`, stop the guest at each snapshot on the way */
    bool report; /* with `until`, keep the result of each interval for the report */

    const char *series;   /* go on taking checkpoints, into this */
    const char *interval; /* between those, such as "2s" */
    const char *load;     /* "auto", "lazy", "background" or "eager" */
    uint64_t rate_bytes;  /* load RAM in the background, at most this much a second */
    const char *member;   /* the id is a group's, and this is the series to run */
    const char *deadline; /* for the other members to get there, such as "5m" */
    bool step_clock;
    bool keep_vmgenid; /* implied by `until` without `series` */
    bool dry_run;      /* prepare a command that needs nothing of the job, and never start it */

    bool append; /* to `series`, whatever its newest checkpoint */
    uint64_t keep_last;
    const char *keep_within;
} sbckpt_job_options;

typedef struct sbckpt_job_outcome {
    size_t size;
    /*
     * 0 if the guest powered off or came to the end that was asked for. 128 + N after signal N.
     * Otherwise from 1 to 6, as sbckpt_exit_status() gives them.
     */
    int exit_status;
    char message[768]; /* what went wrong, unless QEMU has said so itself; else "" */
} sbckpt_job_outcome;

/* `id`, and all that `options` point to, must last until the job is freed. */
SBCKPT_API int sbckpt_job_new(const char *id, const sbckpt_job_options *options, sbckpt_job **job,
                              sbckpt_error *error);

/* Kills QEMU if it still runs. */
SBCKPT_API void sbckpt_job_free(sbckpt_job *job);

/*
 * Opens the checkpoint and draws up QEMU's command. `store` must stay open until the job is started
 * or freed. Without a replay log, `until` may take a search in a QEMU of its own, also in a dry
 * run. Besides the usual codes there are these:
 *
 *   -EALREADY  the id is a final image, so the guest has run to its end already
 *   -ENOEXEC   it is another image, or its machine cannot be built
 *   -ENODATA   no replay log leads from it to `until`
 */
SBCKPT_API int sbckpt_job_prepare(sbckpt_job *job, sbckpt_store *store, sbckpt_error *error);

/*
 * In the place of preparing and starting: defines and starts the libvirt domain `name`, which is
 * then libvirt's alone. Its disks are new files in `folder`, which must not exist; if that is NULL,
 * in one of that name among libvirt's images. A failure leaves nothing, and neither does a dry run.
 * `xml` may be NULL, and otherwise gets the domain's, for free().
 */
SBCKPT_API int sbckpt_job_start_domain(sbckpt_job *job, sbckpt_store *store, const char *name,
                                       const char *folder, char **xml, sbckpt_error *error);

/* The program and its arguments, and then NULL. The job owns them, until it is started. */
SBCKPT_API const char *const *sbckpt_job_get_command(const sbckpt_job *job);

/* Returns when QEMU runs and has its boot files. QEMU has its own connection to the store. */
SBCKPT_API int sbckpt_job_start(sbckpt_job *job, sbckpt_error *error);

/*
 * Passes on a signal that ends QEMU, which then decides the outcome. Returns false, and does
 * nothing, if `job` is NULL or not yet started. Any thread may call it, and so may a signal
 * handler.
 */
SBCKPT_API bool sbckpt_job_signal(sbckpt_job *job, int number);

/* Follows QEMU until it has exited. Call it soon, since QEMU keeps its events until then. */
SBCKPT_API void sbckpt_job_wait(sbckpt_job *job, sbckpt_job_outcome *outcome);

/*
 * Replaces the file at `path` with the job's report, as JSON. It needs the option `report`.
 * `failure` is what kept the job from starting, or NULL if it was waited for.
 */
SBCKPT_API int sbckpt_job_write_report(sbckpt_job *job, const sbckpt_error *failure,
                                       const char *path, sbckpt_error *error);

#endif
