/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What the files of a job share, in the order that they act: prepare.c with until.c and
 * join.c, run.c and report.c. <sbckpt/tools/job.h> says who owns what, and which thread may call
 * it.
 */
#ifndef SB_MACHINE_JOB_INTERNAL_H
#define SB_MACHINE_JOB_INTERNAL_H

#include <stdatomic.h>

#include <sbckpt/tools.h>

#include "machine/command/command.h"
#include "machine/job/qmp.h"
#include "util/array.h"
#include "util/thread.h"

/* The snapshot at which a job ends. */
typedef struct sb_job_end {
    char id[SBCKPT_ID_BYTES]; /* "" if there is none */
    uint64_t number, parent_number;
    bool is_boundary; /* a checkpoint, or a final image */
    bool final;
    int64_t guest_time_ns;
    uint64_t recording;
} sb_job_end;

/* One of the intervals that a job without a replay log goes through. */
typedef struct sb_leg {
    sb_job_end end;
    sbckpt_join join;   /* all zeros if it ends in a final image */
    uint64_t search_ns; /* 0 if its join was stored */
} sb_leg;

struct sbckpt_job {
    sbckpt_job_options options;
    const char *given_id;
    char id[SBCKPT_ID_BYTES]; /* of the checkpoint, once it is open */
    sb_job_end end;
    SB_ARRAY(sb_leg) legs;
    size_t reported_legs;
    bool is_search; /* for another job, of one interval */
    int agent_fd;   /* -1, or lent: the socket that QEMU gets for the guest agent's channel */

    /* These last from preparing to starting. */
    sbckpt_snapshot *checkpoint;
    sb_command command;
    const char **argv;
    int qemu_fd; /* its end of `qmp`, or -1 */

    struct {
        int swtpm_fd, qemu_fd; /* the ends of its socket until each is handed over, or -1 */
        pid_t pid;             /* or 0 */
    } tpm;

    sb_qmp qmp;
    _Atomic pid_t pid; /* 0 until QEMU is started, and -1 once it has exited */
    atomic_int first_signal;
    int exit_status;

    /* What QEMU's events have told. With -no-shutdown there are several, and the last counts. */
    char shutdown_reason[32];
    char swapped_id[SBCKPT_ID_BYTES]; /* its last checkpoint, after "commit --stop" */
    int host_signal;                  /* that reached QEMU from anywhere */
    bool reached_end;
    json_t *intervals; /* as the report has them; NULL without that option */
    json_t *failure;   /* the report's "status" and "message" of a replay or a join; or NULL */
};

/* job.c */

/* Gives back the checkpoint and all else that only starting needs. */
void sb_job_drop_command(sbckpt_job *job);
/* The command's first error, or 0. */
int sb_job_check_command(const sbckpt_job *job, sbckpt_error *error);

/* prepare.c */

/* `group` gets the id of the group, if the job is a member's. */
int sb_job_open_checkpoint(sbckpt_job *job, sbckpt_store *store, char group[SBCKPT_ID_BYTES],
                           sbckpt_error *error);
int sb_job_find_qemu(const sbckpt_task *task, char path[SBCKPT_PATH_BYTES], sbckpt_error *error);
/* `more` is further options, each after a comma. */
void sb_job_add_producer(sb_command *command, const sbckpt_job_options *options, const char *more);

/* until.c. `until` is "next" or an id. `*end` changes only if it is found. */
int sb_job_find_end(sbckpt_snapshot *checkpoint, const char *until, bool wait, sb_job_end *end,
                    sbckpt_error *error);

/* Fills `legs`, up to the end that was found. */
int sb_job_list_legs(sbckpt_job *job, sbckpt_error *error);

/* join.c */

/* Finds where each interval ends, which may take searches, and adds that to the command. */
int sb_job_add_joins(sbckpt_job *job, sbckpt_error *error);
/* Takes the data of SBCKPT_JOINED. */
void sb_job_note_join(sbckpt_job *job, json_t *joined);

/* tpm.c. These do nothing if the machine has no TPM, or the user gives one. */

void sb_job_connect_tpm(sbckpt_job *job);
int sb_job_start_tpm(sbckpt_job *job, sbckpt_error *error);
void sb_job_end_tpm(sbckpt_job *job);

/* run.c */

/* Takes what was received from QEMU, which may be NULL. */
void sb_job_note_message(sbckpt_job *job, json_t *message);
/* The code for a QEMU that has failed, and has named the cause itself. */
int sb_job_failure_code(const sbckpt_job_outcome *outcome);

/* report.c. Takes the data of SBCKPT_REPLAYED. */
void sb_job_note_interval(sbckpt_job *job, const json_t *replayed);

#endif
