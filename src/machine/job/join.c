/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Ends a job without a replay log where its guest has done the recording's work.
 *
 * Each interval on the way is searched once, by a job of its own that has no plugin and nothing
 * connected, and what that finds is stored. The real job then runs for as many instructions. If it
 * is nowhere near as like the next checkpoint as the search was, it has done something else.
 */
#include <stdio.h>

#include "machine/job/internal.h"

/* Instructions in a nanosecond that no vCPU beats. */
#define TCG_SPEED_MAX 2
#define KVM_SPEED_MAX 24

#define SEARCH_AGREEMENT_MIN 0.5

/* A job that runs out of guest time may lack this part of its work, and this much more. */
#define SHORTFALL_MAX 0.02
#define SHORTFALL_INSTRUCTIONS 2e6

/* The user's options that may be needed to build the machine. Each takes a value. */
static const char *const machine_options[] = {
    "-acpitable", "-append", "-bios",       "-blockdev", "-cdrom",  "-cpu",    "-drive", "-dtb",
    "-fw_cfg",    "-global", "-icount",     "-initrd",   "-kernel", "-L",      "-m",     "-M",
    "-machine",   "-numa",   "-option-rom", "-rtc",      "-shim",   "-smbios", "-smp",
};

static bool builds_machine(const char *word)
{
    for (size_t i = 0; i < SB_COUNT(machine_options); i++)
        if (strcmp(word + sb_has_prefix(word, "--"), machine_options[i]) == 0)
            return true;
    return false;
}

/* A search must write no file of the user's, and talk to nobody. `kept` has room for all. */
static size_t arguments_keep(const sbckpt_job_options *options, char **kept)
{
    size_t count = 0;
    for (size_t i = 0; i + 1 < options->argument_count; i++) {
        if (builds_machine(options->arguments[i])) {
            kept[count++] = options->arguments[i++];
            kept[count++] = options->arguments[i];
        }
    }
    return count;
}

static int search_run(sbckpt_job *search, sbckpt_store *store, sbckpt_error *error)
{
    search->is_search = true;
    SB_TRY(sbckpt_job_prepare(search, store, error));
    SB_TRY(sbckpt_job_start(search, error));
    sbckpt_job_outcome outcome = SBCKPT_INIT(sbckpt_job_outcome);
    sbckpt_job_wait(search, &outcome);
    if (search->reported_legs > 0)
        return 0;
    return sb_fail(error, sb_job_failure_code(&outcome),
                   "the search for the end of the interval from %s failed%s%s", search->id,
                   *outcome.message ? ": " : "", outcome.message);
}

static int join_search(const sbckpt_job *job, const char *from, sb_leg *leg, sbckpt_error *error)
{
    const sbckpt_job_options *given = &job->options;
    SB_AUTO_FREE char **arguments = calloc(given->argument_count + 1, sizeof(*arguments));
    if (!arguments)
        return sb_fail_memory(error);
    sbckpt_job_options options =
        SBCKPT_INIT(sbckpt_job_options, .task = given->task, .arguments = arguments,
                    .argument_count = arguments_keep(given, arguments), .store = given->store,
                    .user = given->user, .load = given->load, .until = leg->end.id);
    sbckpt_job *search;
    SB_TRY(sbckpt_job_new(from, &options, &search, error));
    uint64_t began_ns = sb_now_ns();
    int result = search_run(search, sbckpt_snapshot_get_store(job->checkpoint), error);
    if (result == 0)
        leg->join = search->legs.items[0].join;
    leg->search_ns = sb_now_ns() - began_ns;
    sbckpt_job_free(search);
    return result;
}

static void snapshot_close_pointer(sbckpt_snapshot **snapshot)
{
    sbckpt_snapshot_close(*snapshot);
}

/* What is found under the user's own -icount is of no use to others, nor theirs to it. */
static int join_find(const sbckpt_job *job, const char *from_id, sb_leg *leg, sbckpt_error *error)
{
    if (sb_command_user_has(&job->command, "-icount"))
        return join_search(job, from_id, leg, error);
    sbckpt_store *store = sbckpt_snapshot_get_store(job->checkpoint);
    SB_CLEANUP(snapshot_close_pointer) sbckpt_snapshot *from = NULL, *to = NULL;
    SB_TRY(sbckpt_snapshot_open(store, from_id, &from, error));
    SB_TRY(sbckpt_snapshot_open(store, leg->end.id, &to, error));
    int result = sbckpt_join_load(from, to, &leg->join, error);
    if (result != -ENOENT)
        return result;
    SB_TRY(join_search(job, from_id, leg, error));
    /* If it cannot be stored, the next job searches again. */
    if (leg->join.verdict == SBCKPT_JOINED)
        sbckpt_join_save(from, to, &leg->join, NULL);
    return 0;
}

/* The last comes first. Those before it are a warm-up, which other jobs may be searching now. */
static int joins_find(sbckpt_job *job, sbckpt_error *error)
{
    for (size_t i = job->legs.count; i-- > 0;)
        if (!job->legs.items[i].end.final)
            SB_TRY(join_find(job, i > 0 ? job->legs.items[i - 1].end.id : job->id,
                             &job->legs.items[i], error));
    return 0;
}

static void object_add(sbckpt_job *job)
{
    const sbckpt_machine *machine = job->command.machine;
    json_t *ends = json_array();
    for (size_t i = 0; i < job->legs.count; i++)
        json_array_append_new(
            ends, json_pack("{sI sI}", "number", (json_int_t)job->legs.items[i].end.number,
                            "instructions", (json_int_t)job->legs.items[i].join.instructions));
    int speed_max = strcmp(machine->accelerator, "kvm") == 0 ? KVM_SPEED_MAX : TCG_SPEED_MAX;
    json_auto_t *object =
        json_pack("{ss ss s{so si sb sb}}", "qom-type", "sbckpt-job", "id", "sbckpt-join", "join",
                  "ends", ends, "speed-max", speed_max * (int)sb_min(machine->smp.cpus, UINT16_MAX),
                  "search", job->is_search, "hold", job->options.hold);
    SB_AUTO_FREE char *text = json_dumps(object, JSON_COMPACT);
    if (text)
        sb_command_add(&job->command, "-object", "%s", text);
    else
        sb_command_fail_memory(&job->command);
}

/* A disk's request then starts at the very instruction that asks for it. */
static void ioeventfds_remove(sb_command *command)
{
    for (const sbckpt_device *device = command->machine->devices; device; device = device->next)
        if (sbckpt_value_find(device->backends, "iothread"))
            return;
    sb_command_add(command, "-global", "virtio-blk-pci-base.ioeventfd=off");
    sb_command_add(command, "-global", "virtio-scsi-pci-base.ioeventfd=off");
}

/* A fixed shift is kept. Otherwise 0 is best, as timers then take the least from the work. */
static void icount_add(sb_command *command)
{
    const char *shift = command->machine->icount_shift ? sb_command_icount_shift(command) : "auto";
    if (!sb_command_user_has(command, "-icount"))
        sb_command_add(command, "-icount", "shift=%s,sleep=off",
                       strcmp(shift, "auto") == 0 ? "0" : shift);
}

int sb_job_add_joins(sbckpt_job *job, sbckpt_error *error)
{
    SB_TRY(sb_job_list_legs(job, error));
    if (!job->is_search)
        SB_TRY(joins_find(job, error));
    icount_add(&job->command);
    ioeventfds_remove(&job->command);
    object_add(job);
    return 0;
}

/* Returns why the interval is not joined, or NULL. */
static const char *leg_judge(const sb_leg *leg, bool is_first, bool has_powered_off,
                             uint64_t instructions, double likeness)
{
    if (leg->end.final)
        return has_powered_off
                   ? NULL
                   : "the guest did not power off in time; it may have waited for input";
    if (leg->join.verdict == SBCKPT_UNLIKE)
        return "the guest did other work than was recorded; it may have lacked input";
    if (leg->join.verdict == SBCKPT_FLAT)
        return "its memory changes too little to show where it ends";
    /* Later intervals start from the run's own state, and a sleeper's likeness means little. */
    if (is_first && leg->join.likeness >= SBCKPT_LIKENESS_MIN &&
        likeness < SEARCH_AGREEMENT_MIN * leg->join.likeness)
        return "the guest did other work than in the search for its end";
    /* That drift can also bring a power-off forward that was recorded just after the end. */
    if (has_powered_off &&
        (double)instructions < SEARCH_AGREEMENT_MIN * (double)leg->join.instructions)
        return "the guest powered off before its end";
    if (!has_powered_off && (double)instructions + SHORTFALL_INSTRUCTIONS <
                                (1 - SHORTFALL_MAX) * (double)leg->join.instructions)
        return "the guest slept before its work was done; it may have lacked input";
    return NULL;
}

static sbckpt_verdict verdict_parse(const char *text)
{
    return strcmp(text, "joined") == 0 ? SBCKPT_JOINED
           : strcmp(text, "flat") == 0 ? SBCKPT_FLAT
                                       : SBCKPT_UNLIKE;
}

void sb_job_note_join(sbckpt_job *job, json_t *joined)
{
    const char *id, *verdict = "";
    json_int_t instructions;
    int has_powered_off;
    double likeness = 0;
    if (job->reported_legs == job->legs.count ||
        json_unpack(joined, "{ss sI sb s?F s?s}", "id", &id, "instructions", &instructions,
                    "powered-off", &has_powered_off, "likeness", &likeness, "verdict", &verdict))
        return;
    sb_leg *leg = &job->legs.items[job->reported_legs++];
    job->reached_end = job->reported_legs == job->legs.count;
    if (job->is_search) {
        leg->join = (sbckpt_join){(uint64_t)instructions, likeness, verdict_parse(verdict)};
        return;
    }

    const char *why =
        leg_judge(leg, job->reported_legs == 1, has_powered_off, (uint64_t)instructions, likeness);
    if (why && !job->failure)
        job->failure = json_pack(
            "{ss so}", "status", "unjoined", "message",
            json_sprintf("the interval from %s to %s cannot be joined: %s", id, leg->end.id, why));
    json_array_append_new(job->intervals,
                          json_pack("{ss ss sI sO? sb sI}", "id", id, "next", leg->end.id,
                                    "instructions", instructions, "likeness",
                                    json_object_get(joined, "likeness"), "joined", !why,
                                    "search_ns", (json_int_t)leg->search_ns));
}
