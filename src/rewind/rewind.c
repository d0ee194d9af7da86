/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rewinder, and a rewind from opening its target until its disks are durable. */
#include "rewind/rewind.h"

#include "capture/producer.h"

#define COPY_BYTES (64 * SB_MIB)
#define KEPT_BYTES (COPY_BYTES * 3 / 2)
#define UNDO_MEMORY_BYTES COPY_BYTES /* more goes to SBCKPT_SPILL */

static const sb_backoff backoff = {250 * SB_MICROSECOND, 25, 50 * SB_MILLISECOND};

struct sbckpt_rewinder {
    sbckpt_pager *pager;
    sbckpt_rewind_host host;
    void *opaque;
    sb_lru *kept;
    sb_memory *memory; /* made for a machine with no producer */
};

int sbckpt_rewinder_new(sbckpt_pager *pager, const sbckpt_rewind_host *theirs, void *opaque,
                        sbckpt_rewinder **result, sbckpt_error *error)
{
    sbckpt_rewind_host host;
    SB_TRY(sb_options_load(&host, sizeof(host), theirs, error));
    if (!pager || !host.begin || !host.end || !host.log_read || !host.pause || !host.save ||
        !host.reset || !host.changed || !host.load || !host.resume)
        return sb_fail(error, -EINVAL, "a rewinder needs a pager, and a host with its callbacks");
    SB_AUTO_FREE sbckpt_rewinder *rewinder = malloc(sizeof(*rewinder));
    sb_lru *kept = rewinder ? sb_lru_new(KEPT_BYTES) : NULL;
    if (!kept)
        return sb_fail_memory(error);
    *rewinder = (sbckpt_rewinder){pager, host, opaque, kept};
    *result = SB_STEAL(rewinder);
    return 0;
}

void sbckpt_rewinder_free(sbckpt_rewinder *rewinder)
{
    if (!rewinder)
        return;
    sb_memory_free(rewinder->memory);
    sb_lru_free(rewinder->kept);
    free(rewinder);
}

static void job_free(sb_rewind **pointer)
{
    sb_rewind *job = *pointer;
    if (!job)
        return;
    for (size_t i = 0; i < job->plan_count; i++) {
        sb_plan_free(&job->plans[i]);
        sb_origin_release(&job->plans[i].base);
    }
    free(job->plans);
    sb_past_origin_end(&job->past);
    sbckpt_snapshot_close(job->origin);
    sbckpt_snapshot_close(job->base);
    sbckpt_snapshot_close(job->target);
    free(job);
}

/* Going back to the same checkpoint again and again is common, and saves taking a lease. */
static int target_open(sb_rewind *job, sbckpt_store *store, const char *id, sbckpt_error *error)
{
    sbckpt_snapshot *origin = job->origin;
    if (origin && origin->store != store)
        return sb_fail(error, -EINVAL, "the guest came from another store, %s",
                       origin->store->info.location);
    SB_AUTO_ENTRY sb_entry entry = {0};
    SB_TRY(sb_entry_find(store, id, &entry, error));
    if (origin && origin->entry.message && !origin->is_gone &&
        sb_ref_equal(entry.manifest, origin->root.manifest) &&
        strcmp(entry.id, origin->root.id) == 0)
        job->target = sbckpt_snapshot_ref(origin);
    else
        SB_TRY(sbckpt_snapshot_open(store, entry.id, &job->target, error));
    job->is_trusted = job->target == origin;

    const sbckpt_info *info = sbckpt_snapshot_get_info(job->target);
    if (info->kind != SBCKPT_CHECKPOINT)
        return sb_fail(error, -ENOEXEC, "it is %s",
                       info->kind == SBCKPT_GROUP ? "a group; load each of its members"
                                                  : "an image, with no RAM or devices");
    return 0;
}

static bool has_checkpoint(const sb_memory *memory)
{
    for (size_t i = 0; i < memory->block_count; i++)
        if (!memory->blocks[i]->is_new)
            return true;
    return false;
}

static bool target_is_latest(const sb_rewind *job, sbckpt_producer *producer)
{
    SB_LOCKED(&producer->lock);
    return strcmp(job->target->root.id, producer->status.last_stable_id) == 0;
}

/* A checkpoint that has been lost is no base. The guest may well be rewinding for that reason. */
static int base_open(sb_rewind *job, const sbckpt_parts *inventory, sbckpt_producer *producer,
                     sbckpt_error *error)
{
    uint64_t stable_serial = producer ? sb_writer_stable_serial(producer->writer) : 0;
    SB_TRY(sb_memory_attach(job->memory, inventory, stable_serial, error));
    if (producer && has_checkpoint(job->memory)) {
        if (sb_writer_owns(producer->writer, job->target) && target_is_latest(job, producer)) {
            job->base = sbckpt_snapshot_ref(job->target);
            return 0;
        }
        int result = sb_writer_open_stable(producer->writer, &job->base, error);
        if (result != -EBADMSG && result != -ESTALE && result != -ENOENT)
            return result;
        SB_TRY(sb_memory_attach(job->memory, inventory, 0, error));
    }
    job->base = job->origin ? sbckpt_snapshot_ref(job->origin) : NULL;
    return 0;
}

/* Gives a reference to the volume that a block equals but for its pending pages, or NULL. */
static int block_find_base(const sb_rewind *job, sb_block *block, const sbckpt_volume **base,
                           sbckpt_error *error)
{
    if (block->is_new) {
        *base = sb_region_hold_origin(block->region);
        return 0;
    }
    SB_TRY(sbckpt_snapshot_find_volume(job->base, block->region->name, base, error));
    sbckpt_snapshot_ref(job->base);
    return 0;
}

static int plans_make(sb_rewind *job, sbckpt_error *error)
{
    size_t count = job->memory->block_count;
    SB_AUTO_FREE sb_region **regions = calloc(count + 1, sizeof(void *));
    SB_AUTO_FREE const sbckpt_volume **volumes = calloc(count + 1, sizeof(void *));
    job->plans = calloc(count + 1, sizeof(*job->plans));
    if (!regions || !volumes || !job->plans)
        return sb_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        regions[i] = job->memory->blocks[i]->region;
    SB_TRY(sb_pager_match(job->target, regions, count, volumes, error));
    for (size_t i = 0; i < count; i++) {
        sb_plan *plan = &job->plans[job->plan_count++];
        *plan = (sb_plan){&job->planner, job->memory->blocks[i], i, .target = volumes[i]};
        SB_TRY(block_find_base(job, plan->block, &plan->base, error));
    }
    return 0;
}

static int job_prepare(sb_rewind *job, const sbckpt_parts *inventory, sbckpt_producer *producer,
                       sbckpt_error *error)
{
    if (inventory->failure.code != 0)
        return sb_fail_with(error, &inventory->failure);
    SB_TRY(base_open(job, inventory, producer, error));
    SB_TRY(plans_make(job, error));

    SB_CLEANUP(sb_audit_free) sb_audit audit = {job->target};
    SB_TRY(sb_rewound_disks_find(&job->disks, inventory, job->base, &audit, error));
    sb_memory_read_log(job->memory, &job->log, false);
    for (size_t i = 0; i < job->plan_count; i++)
        SB_TRY(sb_plan_compare(&job->plans[i], &audit, error));
    SB_TRY(sb_audit_finish(&audit, error));
    for (size_t i = 0; i < job->plan_count; i++)
        SB_TRY(sb_plan_update(&job->plans[i], false, error));
    return 0;
}

static int switch_when_possible(sb_rewind *job, uint64_t deadline_ns)
{
    const sbckpt_rewind_host *host = job->planner.host;
    for (unsigned tries = 0;; tries++) {
        if (host->run_pause)
            host->run_pause(job->planner.opaque, sb_rewind_switch, job);
        else
            sb_rewind_switch(job);
        if (job->result != -EAGAIN || job->pause_ns != 0)
            return job->result;
        if (sb_now_ns() > deadline_ns)
            return sb_fail(&job->error, -ETIMEDOUT, "found no moment to pause the guest");
        sb_sleep(sb_backoff_ns(backoff, tries));
    }
}

static bool is_own_checkpoint(sbckpt_producer *producer, const sbckpt_snapshot *target)
{
    bool is_in_series = sb_writer_owns(producer->writer, target);
    SB_LOCKED(&producer->lock);
    return is_in_series && producer->first_number != 0 &&
           target->entry.info.number >= producer->first_number;
}

static void save_note(void *opaque, const char *id, const sbckpt_error *failure)
{
    sb_rewind *job = opaque;
    snprintf(job->saved_id, sizeof(job->saved_id), "%s", id);
    job->result = failure ? sb_fail_with(&job->error, failure) : 0;
    sb_event_set(&job->has_saved);
}

static int checkpoint_take(sb_rewind *job, sbckpt_producer *producer, uint64_t deadline_ns)
{
    job->has_saved = SB_EVENT_INIT;
    SB_TRY(sbckpt_producer_save(
        producer, &SBCKPT_INIT(sbckpt_save_options, .on_settled = save_note, .opaque = job),
        &job->error));
    sb_producer_release(producer);
    sb_event_await(&job->has_saved);
    SB_TRY(job->result);
    return sb_producer_hold(producer, deadline_ns, &job->error);
}

static int job_run(sb_rewind *job, const char *id, const sbckpt_rewind_options *options,
                   uint64_t deadline_ns)
{
    const sbckpt_rewind_host *host = job->planner.host;
    sbckpt_producer *producer = options->producer;
    sbckpt_error *error = &job->error;
    sbckpt_snapshot *origin = sb_pager_origin(job->planner.pager);
    job->origin = origin ? sbckpt_snapshot_ref(origin) : NULL;
    SB_TRY(target_open(job, options->store, id, error));
    job->is_trusted |= producer && is_own_checkpoint(producer, job->target);
    if (producer && options->saves_first)
        SB_TRY(checkpoint_take(job, producer, deadline_ns));

    SB_CLEANUP(sb_inventory_clear) sbckpt_parts inventory = {0};
    SB_TRY(host->begin(job->planner.opaque, job->target, &inventory, error));
    int result = job_prepare(job, &inventory, producer, error);
    if (result == 0)
        result = switch_when_possible(job, deadline_ns);
    sb_staging_reset(job->memory->staging);
    if (producer && job->outcome != SBCKPT_REWOUND_NOT)
        producer->rewound_serial = sb_writer_stable_serial(producer->writer);
    if (result == 0) {
        sb_pager_fetch_ahead(job->planner.pager);
        result = sb_rewound_disks_finish(&job->disks, error);
    }
    host->end(job->planner.opaque);
    return result;
}

static int memory_choose(sbckpt_rewinder *rewinder, sb_rewind *job, sbckpt_producer *producer,
                         uint64_t deadline_ns)
{
    static const atomic_bool never;
    if (producer)
        SB_TRY(sb_producer_hold(producer, deadline_ns, &job->error));
    else if (!rewinder->memory)
        SB_TRY(sb_memory_new(job->log, rewinder->pager, UNDO_MEMORY_BYTES, &never,
                             &rewinder->memory, &job->error));
    job->memory = producer ? producer->memory : rewinder->memory;
    return 0;
}

static int job_fail(sb_rewind *job, const char *id, int code, sbckpt_error *error)
{
    job->error.code = code;
    if (job->outcome == SBCKPT_REWOUND_WHOLE)
        sb_error_prefix(&job->error,
                        "the guest is at %s, but the store does not have that of its "
                        "disks until their next flush",
                        job->target->root.id);
    else
        sb_error_prefix(&job->error, "cannot load %s", id);
    if (job->outcome == SBCKPT_REWOUND_PARTLY)
        sb_error_suffix(&job->error, "; the guest is stopped, and needs another load or a reset");
    return sb_fail_with(error, &job->error);
}

int sbckpt_rewind(sbckpt_rewinder *rewinder, const char *id, const sbckpt_rewind_options *theirs,
                  sbckpt_rewind_result *their_result, sbckpt_error *error)
{
    sbckpt_rewind_options options;
    SB_TRY(sb_options_load(&options, sizeof(options), theirs, error));
    if (!options.store || (options.producer && options.producer->store != options.store))
        return sb_fail(error, -EINVAL, "a rewind needs a store, which is that of any producer");
    SB_CLEANUP(job_free) sb_rewind *job = calloc(1, sizeof(*job));
    if (!job)
        return sb_fail_memory(error);
    const sbckpt_rewind_host *host = &rewinder->host;
    job->planner = (sb_planner){rewinder->pager,
                                rewinder->kept,
                                host,
                                rewinder->opaque,
                                options.kernel_uses_ram,
                                (options.copy_bytes ? options.copy_bytes : COPY_BYTES) / SB_PAGE};
    job->log = (sb_dirty_log){host->log_sync, host->log_read, host->log_done, rewinder->opaque};

    uint64_t deadline_ns = sb_now_ns() + rewinder->pager->options.timeout_ns;
    int code = memory_choose(rewinder, job, options.producer, deadline_ns);
    if (code == 0)
        code = job_run(job, id, &options, deadline_ns);
    if (options.producer)
        sb_producer_release(options.producer);
    if (code != 0)
        return job_fail(job, id, code, error);

    sbckpt_rewind_result result = {.pause_ns = job->pause_ns,
                                   .copied_pages = job->planner.copied_pages,
                                   .dropped_pages = job->planner.dropped_pages};
    stpcpy(result.id, job->target->root.id);
    stpcpy(result.saved_id, job->saved_id);
    if (their_result)
        sb_status_store(their_result, &result, sizeof(result));
    return 0;
}
