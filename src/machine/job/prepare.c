/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Opens a job's checkpoint, and completes the command that builds its machine with what restores
 * it, what ends it and what reports on it. Every option that reaches the command is escaped.
 */
#include <stdio.h>

#include "machine/command/internal.h"
#include "machine/job/internal.h"

static int group_refuse(const sbckpt_info *info, sbckpt_error *error)
{
    sb_error_set(error, -EINVAL, "%s is a group; restore each of its guests with --member",
                 info->id);
    for (size_t i = 0; i < info->member_count; i++)
        sb_error_suffix(error, "%s%.*s", i == 0 ? " " : ", ", (int)strcspn(info->members[i], "@"),
                        info->members[i]);
    return -EINVAL;
}

static int kind_check(const sbckpt_info *info, bool is_exact, sbckpt_error *error)
{
    if (info->kind == SBCKPT_CHECKPOINT)
        return 0;
    if (info->kind == SBCKPT_GROUP)
        return group_refuse(info, error);
    if (info->final && is_exact)
        return sb_fail(error, -ENOENT, "%s is a final image, at which no interval begins",
                       info->id);
    if (info->final)
        return sb_fail(error, -EALREADY,
                       "%s: the job has finished; its guest powered off, and these are its disks",
                       info->id);
    return sb_fail(error, -ENOEXEC,
                   "%s is an image: it has disks, but no RAM to restore; boot it with \"-drive "
                   "driver=sbckpt,image=%s\"",
                   info->id, info->id);
}

int sb_job_open_checkpoint(sbckpt_job *job, sbckpt_store *store, char group[SBCKPT_ID_BYTES],
                           sbckpt_error *error)
{
    char awaited[SBCKPT_ID_BYTES], member[SBCKPT_ID_BYTES];
    const char *id = job->given_id;
    if (job->options.wait) {
        SB_TRY(sbckpt_snapshot_wait(store, id, 0, awaited, error));
        id = awaited;
    }
    if (job->options.member) {
        SB_TRY(sbckpt_group_find_member(store, id, job->options.member, group, member, error));
        id = member;
    }
    SB_TRY(sbckpt_snapshot_open(store, id, &job->checkpoint, error));
    const sbckpt_info *info = sbckpt_snapshot_get_info(job->checkpoint);
    SB_TRY(kind_check(info, job->options.exact, error));
    snprintf(job->id, sizeof(job->id), "%s", info->id);
    return 0;
}

int sb_job_find_qemu(const sbckpt_task *task, char path[SBCKPT_PATH_BYTES], sbckpt_error *error)
{
    const char *chosen = getenv("SBCKPT_QEMU");
    if (!chosen || !*chosen)
        return sbckpt_program_find(task, "qemu-system-x86_64", path, error);
    snprintf(path, SBCKPT_PATH_BYTES, "%s", chosen);
    return 0;
}

static void arguments_check(sb_command *command, const sbckpt_job_options *options)
{
    static const char *const refused[] = {"-daemonize", "-incoming", "-loadvm"};
    if (options->exact && sb_command_user_has(command, "-icount"))
        sb_command_fail(command, -EINVAL, "--exact cannot pass -icount to QEMU");
    if (options->exact && !sbckpt_snapshot_get_info(command->checkpoint)->recording)
        sb_command_fail(command, -ENODATA,
                        "%s has no replay log; record with \"-icount shift=auto,rr=record\"",
                        command->id);
    for (size_t i = 0; i < SB_COUNT(refused); i++)
        if (sb_command_user_has(command, refused[i]))
            sb_command_fail(command, -EINVAL, "restore cannot pass %s to QEMU", refused[i]);
}

static void incoming_add(sb_command *command, const sbckpt_job_options *options, const char *id)
{
    /* An interval that is run again is a simulation, unless something new comes of it. */
    bool keeps_vmgenid = options->keep_vmgenid || (options->until && !options->series);
    const char *rate = sb_command_text(command, ",rate=%" PRIu64, options->rate_bytes);
    sb_command_add(command, "-incoming", "sbckpt:%s%s%s%s%s%s%s%s", id,
                   sb_command_member(command, "member", options->member),
                   sb_command_member(command, "deadline", options->deadline),
                   options->rate_bytes ? rate : "", options->step_clock ? ",step-clock=on" : "",
                   command->store_options, sb_command_member(command, "load", options->load),
                   keeps_vmgenid ? ",keep-vmgenid=on" : "");
}

void sb_job_add_producer(sb_command *command, const sbckpt_job_options *options, const char *more)
{
    const char *keep_last = sb_command_text(command, ",keep-last=%" PRIu64, options->keep_last);
    sb_command_add(command, "-object", "sbckpt,id=sbckpt%s%s%s%s%s%s%s",
                   sb_command_member(command, "series", options->series), command->store_options,
                   sb_command_member(command, "interval", options->interval),
                   options->append ? ",append=on" : "", options->keep_last ? keep_last : "",
                   sb_command_member(command, "keep-within", options->keep_within), more);
}

/*
 * Whether the job ends where the recording's work is done. One that goes on as a new run or among
 * other guests is no repeat, and one under KVM cannot be counted: those end by guest time.
 */
static bool is_joined(sbckpt_job *job)
{
    const sbckpt_job_options *options = &job->options;
    return options->until && !options->exact && !options->series && !options->member &&
           !sb_command_user_sets(&job->command, "-object", "series", NULL) &&
           !sb_command_user_wants_kvm(&job->command);
}

/* `id` is what QEMU restores: the checkpoint, or its group. */
static void command_draw(sbckpt_job *job, const char *id)
{
    const sbckpt_job_options *options = &job->options;
    sb_command *command = &job->command;
    sb_command_open(command, job->checkpoint, options->argument_count, options->arguments);
    command->dry_run = options->dry_run;
    command->has_own_icount = options->exact || is_joined(job);
    command->store_options =
        sb_command_text(command, "%s%s", sb_command_member(command, "store", options->store),
                        sb_command_member(command, "user", options->user));
    arguments_check(command, options);
    if ((options->hold || options->report) && !command->has_own_icount)
        sb_command_fail(command, -EINVAL, "--%s cannot go with --series, --member or KVM",
                        options->hold ? "hold" : "report");
    if (job->agent_fd >= 0)
        sb_command_connect_agent(command, job->agent_fd);
    sb_job_connect_tpm(job);
    sb_command_add_machine(command);
    incoming_add(command, options, id);
    if (options->series)
        sb_job_add_producer(command, options, "");
}

static void replay_add(sbckpt_job *job)
{
    sb_command *command = &job->command;
    if (job->end.recording != sbckpt_snapshot_get_info(job->checkpoint)->recording)
        sb_command_fail(command, -ENODATA,
                        "no replay log leads from %s to %s, which is of another run", job->id,
                        job->end.id);
    sb_command_add(command, "-icount", "shift=%s,rr=replay,rrfile=sbckpt:%s%s",
                   sb_command_icount_shift(command), job->end.id,
                   job->options.hold ? ",,hold=on" : "");
}

/* The guest time at which to stop, or -1. A replay, a join and a last interval end by themselves.
 */
static int64_t end_time_ns(const sbckpt_job *job)
{
    if (job->options.until)
        return job->command.has_own_icount || job->end.final ? -1 : job->end.guest_time_ns;
    int64_t end_ns, start_ns = sbckpt_snapshot_get_info(job->checkpoint)->guest_time_ns;
    if (__builtin_add_overflow(start_ns, job->options.duration_ns, &end_ns))
        return INT64_MAX;
    return job->options.duration_ns != 0 ? end_ns : -1;
}

static void job_object_add(sb_command *command, int64_t until_ns, int qemu_fd)
{
    const char *until =
        until_ns < 0 ? "" : sb_command_text(command, ",until-ns=%" PRId64, until_ns);
    const char *fd = qemu_fd < 0 ? "" : sb_command_text(command, ",fd=%d", qemu_fd);
    if (*until || *fd)
        sb_command_add(command, "-object", "sbckpt-job,id=sbckpt-job%s%s", until, fd);
}

static void argv_make(sbckpt_job *job, const char *program)
{
    sb_command *command = &job->command;
    if (json_array_extend(command->arguments, command->user) == 0)
        job->argv = calloc(json_array_size(command->arguments) + 2, sizeof(*job->argv));
    if (!job->argv) {
        sb_command_fail_memory(command);
        return;
    }
    job->argv[0] = sb_command_text(command, "%s", program);
    for (size_t i = 0; i < json_array_size(command->arguments); i++)
        job->argv[i + 1] = json_string_value(json_array_get(command->arguments, i));
}

int sbckpt_job_prepare(sbckpt_job *job, sbckpt_store *store, sbckpt_error *error)
{
    const sbckpt_job_options *options = &job->options;
    char group[SBCKPT_ID_BYTES], program[SBCKPT_PATH_BYTES];
    SB_TRY(sb_job_open_checkpoint(job, store, group, error));
    SB_TRY(sb_job_find_qemu(options->task, program, error));
    command_draw(job, options->member ? group : job->id);
    SB_TRY(sb_job_check_command(job, error));

    /* Only now, since it may wait long, and whatever else is wrong should be told at once. */
    if (options->until)
        SB_TRY(sb_job_find_end(job->checkpoint, options->until, options->wait, &job->end, error));
    if (options->exact)
        replay_add(job);
    else if (is_joined(job))
        SB_TRY(sb_job_add_joins(job, error));
    if (!options->dry_run)
        SB_TRY(sb_qmp_open(&job->qmp, &job->qemu_fd, error));
    job_object_add(&job->command, end_time_ns(job), job->qemu_fd);
    argv_make(job, program);
    return sb_job_check_command(job, error);
}

const char *const *sbckpt_job_get_command(const sbckpt_job *job)
{
    return job->argv;
}
