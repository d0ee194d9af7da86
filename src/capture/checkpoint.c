/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One snapshot, from the host's `begin` until its commit is in the writer's hands. */
#include "capture/producer.h"
#include "util/error.h"

/* For how long a pause may be put off. A timed checkpoint is then dropped; another fails. */
#define TIMED_PATIENCE_NS (5 * SB_SECOND)
#define PATIENCE_NS (120 * SB_SECOND)
#define FAULT_GAP_NS (2 * SB_MILLISECOND)
#define RESTARTS_MAX 8

static const sb_backoff backoff = {250 * SB_MICROSECOND, 25, 50 * SB_MILLISECOND};

typedef struct attempt {
    sb_save_request *save;
    sbckpt_producer *producer;
    const sbckpt_host *host;
    void *opaque;
    sbckpt_save_kind kind;
    bool has_ram;

    sbckpt_parts listed, saved; /* by the host's begin and save */
    sbckpt_commit *commit;
    bool inventory_changed;
    int pause_result;
    char id[SBCKPT_ID_BYTES];
    int64_t time_ns;
    uint64_t pause_ns;
    sbckpt_error error;
} attempt;

/* Completes the error of a callback, which may have filled in only its message, or nothing. */
static int host_result(attempt *self, int result, const sbckpt_parts *inventory)
{
    sbckpt_error *error = &self->error;
    if (result == 0)
        return inventory && inventory->failure.code ? sb_fail_with(error, &inventory->failure) : 0;
    return sb_fail(error, result, "%s",
                   *error->message ? error->message : "the machine was not ready");
}

static int capture_instant(attempt *self)
{
    sbckpt_error *error = &self->error;
    self->time_ns = sb_wall_ns();
    SB_TRY(host_result(self, self->host->save(self->opaque, self->kind, &self->saved, error),
                       &self->saved));
    self->inventory_changed =
        !sb_inventory_agree(&self->listed, &self->saved, SB_INVENTORY_DISK) ||
        !sb_inventory_agree(&self->listed, &self->saved, SB_INVENTORY_EXTERNAL) ||
        (self->has_ram && !sb_inventory_agree(&self->listed, &self->saved, SB_INVENTORY_RAM));
    if (self->inventory_changed)
        return sb_fail(error, -ESTALE, "the machine's RAM blocks or disks keep changing");

    SB_TRY(sb_drives_cut(&self->producer->drives, self->commit, &self->save->cuts, error));
    if (self->has_ram)
        SB_TRY(sb_memory_freeze(self->producer->memory, error));
    int result = sb_commit_announce(self->commit, self->id, error);
    /* A job's results do not wait for a number: the writer finds one when it publishes. */
    return result == -EAGAIN && self->kind == SBCKPT_SAVE_FINAL ? 0 : result;
}

static void run_pause(void *context)
{
    attempt *self = context;
    const sbckpt_host *host = self->host;
    uint64_t start_ns = sb_now_ns();
    *self->error.message = '\0';
    self->pause_result =
        host_result(self, host->pause(self->opaque, self->kind, &self->error), NULL);
    if (self->pause_result != 0)
        return;

    self->pause_result = capture_instant(self);
    bool is_captured = self->pause_result == 0;
    if (is_captured && host->inspect)
        host->inspect(self->opaque, self->id);
    self->pause_ns = host->resume(self->opaque, is_captured && self->kind == SBCKPT_SAVE_LAST);
    if (self->pause_ns == 0)
        self->pause_ns = sb_now_ns() - start_ns;
}

/*
 * A vCPU that waits for a page cannot be halted, so this waits for a moment when none does. A
 * guest that is loading fast may have no such gap, and is paused all the same as long as its
 * faults are being answered.
 */
static bool await_fault_gap(sbckpt_pager *pager)
{
    uint64_t waited_ns = pager->store_wait_ns;
    for (uint64_t start_ns = sb_now_ns(); sbckpt_pager_is_waiting(pager);
         sb_sleep(FAULT_GAP_NS / 100))
        if (sb_now_ns() - start_ns > FAULT_GAP_NS)
            return pager->store_wait_ns != waited_ns;
    return true;
}

static bool host_is_exiting(sbckpt_producer *producer)
{
    SB_LOCKED(&producer->lock);
    for (const sb_save_request *save = producer->queue; save; save = save->next)
        if (save->options.before_exit)
            return true;
    return producer->stopping;
}

/* A member goes on copying while it waits for the others, so that its pause stays short. */
static int await_group(attempt *self)
{
    int result;
    do {
        if (host_is_exiting(self->producer))
            return sb_fail(&self->error, -ECANCELED, "the producer is closing");
        SB_TRY(sb_memory_precopy(self->producer->memory, &self->error));
        result = sb_member_await_barrier(self->save->member, &self->error);
    } while (result == -EAGAIN);
    return result;
}

/* -EAGAIN if it should be tried again. */
static int try_pause(attempt *self)
{
    sbckpt_producer *producer = self->producer;
    if (self->kind != SBCKPT_SAVE_FINAL) {
        if (producer->stopping)
            return sb_fail(&self->error, -ECANCELED, "the producer is closing");
        if (!sb_writer_backlog(producer->writer).can_announce)
            return sb_fail(&self->error, -EAGAIN, "the store is too far behind");
        if (self->save->member)
            SB_TRY(await_group(self));
        if (self->has_ram)
            SB_TRY(sb_memory_precopy(producer->memory, &self->error));
        if (!await_fault_gap(producer->options.pager))
            return sb_fail(&self->error, -EAGAIN, "the guest is waiting for pages from the store");
    }
    if (self->host->run_pause)
        self->host->run_pause(self->opaque, run_pause, self);
    else
        run_pause(self);
    return self->pause_result;
}

static int pause_when_possible(attempt *self)
{
    bool is_timed = self->kind == SBCKPT_SAVE_TIMED;
    uint64_t deadline_ns = 0;
    int result;
    /* Once the host has saved, the attempt cannot be repeated. */
    for (unsigned tries = 0; (result = try_pause(self)) == -EAGAIN && self->time_ns == 0; tries++) {
        if (deadline_ns == 0)
            deadline_ns = sb_now_ns() + (is_timed ? TIMED_PATIENCE_NS : PATIENCE_NS);
        if (sb_now_ns() > deadline_ns)
            return sb_fail(&self->error, is_timed ? -ECANCELED : -ETIMEDOUT,
                           "found no moment to pause: %s", self->error.message);
        sb_sleep(sb_backoff_ns(backoff, tries));
    }
    return result;
}

static int write_inventory(attempt *self)
{
    sbckpt_producer *producer = self->producer;
    bool continues = producer->written_serial == sb_commit_base_serial(self->commit);
    sb_inventory_merge(&self->saved, &self->listed);
    sb_inventory_add_hints(&self->saved);
    SB_TRY(sb_inventory_write(&self->saved, continues ? &producer->written : NULL, self->commit,
                              &self->error));
    sb_inventory_clear(&producer->written);
    producer->written = self->saved;
    producer->written_serial = sb_commit_serial(self->commit);
    self->saved = (sbckpt_parts){.guest_time_ns = self->saved.guest_time_ns,
                                 .recording = self->saved.recording};
    return 0;
}

static int fill_commit(attempt *self)
{
    sbckpt_producer *producer = self->producer;
    SB_TRY(sb_memory_begin(producer->memory, self->has_ram ? &self->listed : NULL, self->commit,
                           sb_writer_stable_serial(producer->writer), &self->error));
    SB_TRY(pause_when_possible(self));
    sb_save_request_captured(self->save, self->id, self->pause_ns);

    SB_TRY(sb_memory_write(producer->memory, &self->error));
    for (size_t i = 0; i < self->save->cuts.count; i++)
        SB_TRY(sb_disk_cut_save(self->save->cuts.items[i], self->commit, !self->has_ram,
                                &self->error));
    SB_TRY(
        sb_drives_save_externals(&producer->drives, producer->writer, self->commit, &self->error));
    SB_TRY(sb_recording_save(&self->saved.recording, self->commit, &self->error));
    return self->has_ram ? write_inventory(self) : 0;
}

static void report_counts(sbckpt_producer *producer, const sb_memory_counts *counts)
{
    SB_LOCKED(&producer->lock);
    sbckpt_producer_status *status = &producer->status;
    status->copy_on_write = counts->can_protect;
    status->rounds = counts->rounds;
    status->dirty_pages = counts->dirty_pages;
    status->precopied_pages = counts->precopied_pages;
    status->paused_pages = counts->paused_pages;
    status->protected_pages = counts->protected_pages;
    status->cow_pages = counts->cow_pages;
    status->spilled_pages = counts->spilled_pages;
}

/* Returns NULL for the series' previous snapshot. */
static const char *parent_choose(const attempt *self)
{
    const sbckpt_producer *producer = self->producer;
    sbckpt_pager *pager = producer->options.pager;
    if (sb_commit_base_serial(self->commit) > producer->rewound_serial ||
        sb_writer_stable_serial(producer->writer) > producer->rewound_serial)
        return NULL;
    const sbckpt_snapshot *origin = sb_pager_origin(pager);
    if (origin)
        return sbckpt_snapshot_get_info(origin)->id;
    const char *image = producer->drives.first_image;
    return !pager->was_captured && strchr(image, '@') ? image : NULL;
}

/* The save request is the writer's from here on. */
static void end_commit(attempt *self, const sb_memory_counts *counts, int result)
{
    sb_commit_ending ending = {
        .info = SBCKPT_INIT(
            sbckpt_commit_info, .kind = self->has_ram ? SBCKPT_CHECKPOINT : SBCKPT_IMAGE,
            .final = self->kind == SBCKPT_SAVE_FINAL, .parent = parent_choose(self),
            .tag = self->save->options.tag, .time_ns = self->time_ns,
            .guest_time_ns = self->saved.guest_time_ns, .recording = self->saved.recording.id,
            .instructions = self->saved.recording.instructions),
        .ties = self->save->member ? sb_member_ties(self->save->member) : NULL,
        .pause_ns = self->pause_ns,
        .precopied_pages = counts->precopied_pages,
        .cow_pages = counts->cow_pages,
        .failure = result == 0 ? NULL : &self->error,
        .on_settled = sb_save_request_settle,
        .opaque = self->save,
    };
    if (self->has_ram)
        report_counts(self->producer, counts);
    sb_commit_end(self->commit, &ending);
}

/* Returns 0 once the writer has the save request, even if its commit is to fail. */
static int commit_inventory(attempt *self)
{
    sbckpt_producer *producer = self->producer;
    SB_TRY(host_result(self, 0, &self->listed));
    SB_TRY(sb_drives_update(&producer->drives, &self->listed, producer->writer, &self->error));
    SB_TRY(sbckpt_commit_begin(producer->writer, &self->commit, &self->error));
    int result = fill_commit(self);
    sb_drives_end_externals(&producer->drives);
    sb_memory_counts counts = sb_memory_end(producer->memory);
    if (!self->save->is_captured) {
        sbckpt_commit_abort(self->commit);
        return result;
    }
    end_commit(self, &counts, result);
    return 0;
}

static int run_attempt(attempt *self)
{
    if (self->kind != SBCKPT_SAVE_FINAL && self->producer->stopping)
        return sb_fail(&self->error, -ECANCELED, "the producer is closing");
    int result = host_result(
        self, self->host->begin(self->opaque, self->kind, &self->listed, &self->error), NULL);
    if (result == 0) {
        result = commit_inventory(self);
        self->host->end(self->opaque);
    }
    sb_inventory_clear(&self->listed);
    sb_inventory_clear(&self->saved);
    return result;
}

void sb_checkpoint_take(sb_save_request *save)
{
    sbckpt_producer *producer = save->producer;
    attempt current;
    unsigned restarts = 0;
    /*
     * If this snapshot failed for a lapsed lease, no later one would save its pages. A lapse is
     * likely here, since a suspended job is often woken just to end it.
     */
    if (save->options.before_exit || save->options.kind == SBCKPT_SAVE_FINAL)
        sb_writer_await_lease(producer->writer);
    do {
        current = (attempt){
            .save = save,
            .producer = producer,
            .host = &producer->host,
            .opaque = producer->options.opaque,
            .kind = save->options.kind,
            .has_ram =
                save->options.kind != SBCKPT_SAVE_FINAL && save->options.kind != SBCKPT_SAVE_DISKS,
        };
        if (run_attempt(&current) == 0)
            return;
    } while (current.inventory_changed && restarts++ < RESTARTS_MAX);

    sb_error_prefix(&current.error, "%s: cannot take a snapshot", producer->series);
    sb_save_request_settle(save, "", NULL, &current.error);
}
