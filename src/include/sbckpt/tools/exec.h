/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Running a command in a guest, through the QEMU guest agent, as "cpstore exec" and "cpstore
 * bisect" do. The guest needs a POSIX shell, mkfifo, dd and cat. Nothing that it answers is
 * trusted. Any thread may call these; what <sbckpt/tools/job.h> says of QEMU holds too.
 *
 * Include <sbckpt/tools.h>, not this file.
 */
#ifndef SBCKPT_TOOLS_EXEC_H
#define SBCKPT_TOOLS_EXEC_H

#include <sbckpt/tools/job.h>

typedef struct sbckpt_exec_options {
    size_t size;
    const sbckpt_task *task;
    char *const *command;    /* the program and its arguments, in UTF-8, and then NULL */
    int input_fd;            /* -1 for none */
    int output_fd, error_fd; /* default: the caller's standard streams */
    uint64_t limit_ns;       /* default: none */
    /* For a copy, its `arguments`, `store` and `user`. */
    const sbckpt_job_options *job;
} sbckpt_exec_options;

/*
 * Runs the command in a throwaway copy of a checkpoint. `*exit_status` is the command's, as a shell
 * gives it. Besides the codes of sbckpt_job_prepare(), there are these:
 *
 *   -ENXIO       the agent was not running
 *   -ETIME       the limit was reached
 *   -EPROTO      the agent refused, or its answer makes no sense
 *   -ECONNRESET  the guest ended or rebooted meanwhile
 */
SBCKPT_API int sbckpt_exec(sbckpt_store *store, const char *id, const sbckpt_exec_options *options,
                           int *exit_status, sbckpt_error *error);

/*
 * The same in a running guest, whose agent's channel is the Unix socket at `path`; /dev/fd/N is one
 * that is connected already. It waits for the agent to start. A command that is cancelled, or
 * reaches the limit, is killed.
 */
SBCKPT_API int sbckpt_exec_live(const char *path, const sbckpt_exec_options *options,
                                int *exit_status, sbckpt_error *error);

#define SBCKPT_BISECT_SKIP 125 /* the exit status by which a command says that it cannot tell */

typedef struct sbckpt_trial {
    const char *id;
    int exit_status;             /* SBCKPT_BISECT_SKIP after a failure */
    const sbckpt_error *failure; /* what kept the command from ending, or NULL */
    uint64_t suspects;           /* before this trial */
} sbckpt_trial;

typedef struct sbckpt_bisect_options {
    size_t size;
    const sbckpt_exec_options *exec;
    const char *good; /* an ancestor of `bad` in which the command passes; default: look for one */
    const char *bad;
    void (*on_trial)(void *opaque, const sbckpt_trial *trial);
    void *opaque;
} sbckpt_bisect_options;

/*
 * Finds a checkpoint in which the command fails, and in whose predecessor it passes. -ENODATA if
 * the ends are not as given, or if skipped checkpoints hide the place.
 */
SBCKPT_API int sbckpt_bisect(sbckpt_store *store, const sbckpt_bisect_options *options,
                             char last_good[SBCKPT_ID_BYTES], char first_bad[SBCKPT_ID_BYTES],
                             sbckpt_error *error);

#endif
