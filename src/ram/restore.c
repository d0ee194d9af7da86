/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Matching blocks with a checkpoint's volumes, and choosing how each is loaded. */
#include "catalog/store.h"
#include "ram/pager.h"
#include "reader/snapshot.h"
#include "util/error.h"

static const char *const load_names[] = {
    [SBCKPT_LOAD_AUTO] = "auto",
    [SBCKPT_LOAD_LAZY] = "lazy",
    [SBCKPT_LOAD_BACKGROUND] = "background",
    [SBCKPT_LOAD_EAGER] = "eager",
};

int sbckpt_load_parse(const char *text, sbckpt_load *load, sbckpt_error *error)
{
    for (size_t i = 0; i < SB_COUNT(load_names); i++) {
        if (strcmp(text, load_names[i]) == 0) {
            *load = (sbckpt_load)i;
            return 0;
        }
    }
    return sb_fail(error, -EINVAL, "load=%s: expected auto, lazy, background or eager", text);
}

const char *sbckpt_load_name(sbckpt_load load)
{
    return (size_t)load < SB_COUNT(load_names) ? load_names[load] : NULL;
}

typedef struct restore {
    sbckpt_pager *pager;
    sbckpt_snapshot *snapshot;
    const char *id;
    sbckpt_load asked, load;
    sb_region **regions;
    size_t count;
} restore;

static void restore_free(restore *job)
{
    for (size_t i = 0; job->regions && i < job->count; i++)
        sb_region_unref(job->regions[i]);
    free(job->regions);
}

static int match_block(const sbckpt_snapshot *snapshot, const sb_region *region,
                       const sbckpt_volume **volume, sbckpt_error *error)
{
    const char *id = sbckpt_snapshot_get_info(snapshot)->id;
    if (sbckpt_snapshot_find_volume(snapshot, region->name, volume, NULL) != 0)
        return sb_fail(error, -EINVAL, "%s: this machine has %s, and the checkpoint does not", id,
                       region->name);
    if (sbckpt_volume_size(*volume) != region->pages * SB_PAGE)
        return sb_fail(
            error, -EINVAL,
            "%s: %s has %" PRIu64 " KiB in the checkpoint, and %" PRIu64 " KiB in this machine", id,
            region->name, sbckpt_volume_size(*volume) / SB_KIB, region->pages * SB_PAGE / SB_KIB);
    return 0;
}

int sb_pager_match(const sbckpt_snapshot *snapshot, sb_region *const *regions, size_t count,
                   const sbckpt_volume **volumes, sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        SB_TRY(match_block(snapshot, regions[i], &volumes[i], error));
    const sbckpt_volume *volume;
    for (size_t index = 0; (volume = sbckpt_snapshot_volume_at(snapshot, index)); index++) {
        bool is_settled = !sb_has_prefix(sbckpt_volume_name(volume), "ram/");
        for (size_t i = 0; i < count; i++)
            is_settled |= volumes[i] == volume;
        if (!is_settled)
            return sb_fail(error, -EINVAL, "%s: the checkpoint has %s, and this machine does not",
                           sbckpt_snapshot_get_info(snapshot)->id, sbckpt_volume_name(volume));
    }
    return 0;
}

/* The caller's struct may be of another size than ours. */
static const sbckpt_ram_block *block_at(const sbckpt_ram_block *blocks, size_t index)
{
    return (const void *)((const char *)blocks + index * blocks->size);
}

static int match_blocks(restore *job, const sbckpt_ram_block *blocks, sbckpt_error *error)
{
    job->regions = calloc(job->count + 1, sizeof(sb_region *));
    SB_AUTO_FREE const sbckpt_volume **volumes = calloc(job->count + 1, sizeof(void *));
    if (!job->regions || !volumes)
        return sb_fail_memory(error);
    for (size_t i = 0; i < job->count; i++)
        SB_TRY(sb_region_new(block_at(blocks, i), &job->regions[i], error));
    SB_TRY(sb_pager_match(job->snapshot, job->regions, job->count, volumes, error));
    for (size_t i = 0; i < job->count; i++) {
        SB_TRY(sb_region_expect_origin(job->regions[i], error));
        sb_region_set_origin(job->regions[i], volumes[i]);
    }
    return 0;
}

/*
 * Lazy loading is not possible. That is an error if it was asked for by name, and else a warning.
 */
static int fall_back(restore *job, const sbckpt_error *cause, sbckpt_error *error)
{
    if (job->asked != SBCKPT_LOAD_AUTO)
        return sb_fail(error, cause->code, "%s: load=%s is not possible, but load=eager is: %s",
                       job->id, load_names[job->asked], cause->message);
    sb_store_warn(sbckpt_snapshot_get_store(job->snapshot),
                  "%s: loading all memory before the guest runs: %s", job->id, cause->message);
    job->load = SBCKPT_LOAD_EAGER;
    return 0;
}

int sb_pager_prepare_paging(sbckpt_pager *pager, sbckpt_error *error)
{
    if (pager->loader)
        return 0;
    if (!pager->options.on_fatal)
        return sb_fail(error, -EINVAL, "a pager with no on_fatal can only load eagerly");
    SB_TRY(sb_pager_connect(pager, error));
    sb_loader *loader;
    SB_TRY(sb_loader_new(pager, &loader, error));
    pager->loader = loader;
    pager->user_mode = pager->uffd.user_mode;
    return 0;
}

static int prepare_paging(restore *job, sbckpt_error *error)
{
    sbckpt_error cause;
    if (job->pager->options.on_fatal && sb_pager_connect(job->pager, &cause) != 0)
        return fall_back(job, &cause, error);
    return sb_pager_prepare_paging(job->pager, error);
}

static bool is_shareable(const sbckpt_ram_block *theirs)
{
    sbckpt_ram_block block;
    return sb_options_load(&block, sizeof(block), theirs, NULL) == 0 && block.anonymous &&
           block.shareable;
}

static int restore_region(restore *job, sb_region *region, const sbckpt_ram_block *block,
                          sbckpt_error *error)
{
    sbckpt_error cause;
    if (job->load != SBCKPT_LOAD_EAGER && region->backing.can_drop &&
        region->pages * SB_PAGE >= SB_LAZY_BYTES_MIN &&
        sb_region_start_absent(region, &job->pager->uffd, is_shareable(block), &cause) != 0)
        SB_TRY(fall_back(job, &cause, error));
    if (!region->lazy)
        SB_TRY(sb_eager_load(region, &job->pager->loaded_pages, error));
    sb_pager_add(job->pager, sb_region_ref(region));
    return 0;
}

static int check_unused(const restore *job, sbckpt_error *error)
{
    SB_LOCKED(&job->pager->lock);
    if (job->pager->origin || job->pager->regions)
        return sb_fail(error, -EBUSY, "%s: this machine has been restored or captured already",
                       job->id);
    return 0;
}

sb_past_origin sb_pager_set_origin(sbckpt_pager *pager, sbckpt_snapshot *snapshot)
{
    SB_LOCKED(&pager->lock);
    if (pager->load == SBCKPT_LOAD_AUTO || pager->load == SBCKPT_LOAD_EAGER)
        pager->load = pager->loader && !pager->stays_eager ? SBCKPT_LOAD_LAZY : SBCKPT_LOAD_EAGER;
    if (snapshot == pager->origin)
        return (sb_past_origin){0};
    sb_past_origin past = {SB_STEAL(pager->origin), SB_STEAL(pager->hints)};
    if (past.snapshot)
        sb_lease_note_guest(past.snapshot->lease, false);
    if (snapshot) {
        sb_lease_note_guest(snapshot->lease, true);
        pager->origin = sbckpt_snapshot_ref(snapshot);
        stpcpy(pager->origin_id, sbckpt_snapshot_get_info(snapshot)->id);
        if (!pager->store)
            pager->store = sb_store_ref(sbckpt_snapshot_get_store(snapshot));
    }
    return past;
}

void sb_past_origin_end(sb_past_origin *past)
{
    sb_hints_stop(past->hints);
    sb_hints_save(past->hints);
    sbckpt_snapshot_close(past->snapshot);
    *past = (sb_past_origin){0};
}

void sb_pager_fetch_ahead(sbckpt_pager *pager)
{
    SB_LOCKED(&pager->lock);
    if (!pager->origin || pager->load == SBCKPT_LOAD_EAGER)
        return;
    if (!pager->hints)
        pager->hints = sb_hints_start(pager->origin, sb_prefetch_hinted, pager);
    for (sb_region *region = pager->regions; region; region = region->next)
        if (pager->load == SBCKPT_LOAD_BACKGROUND && region->absent_pages > 0)
            sb_loader_prefetch(pager->loader, region, 0, region->pages);
}

int sbckpt_pager_restore(sbckpt_pager *pager, sbckpt_snapshot *snapshot,
                         const sbckpt_ram_block *blocks, size_t count, sbckpt_load load,
                         sbckpt_error *error)
{
    const sbckpt_info *info = sbckpt_snapshot_get_info(snapshot);
    if (!sbckpt_load_name(load))
        return sb_fail(error, -EINVAL, "%d is no way of loading", (int)load);
    if (info->kind != SBCKPT_CHECKPOINT)
        return sb_fail(error, -EINVAL, "%s is %s no memory", info->id,
                       info->kind == SBCKPT_GROUP ? "a group, which itself has"
                                                  : "an image, which has disks but");

    sbckpt_load by_default = pager->pace.rate ? SBCKPT_LOAD_BACKGROUND : SBCKPT_LOAD_LAZY;
    SB_CLEANUP(restore_free)
    restore job = {pager, snapshot, info->id, load, load ? load : by_default, NULL, count};
    SB_TRY(match_blocks(&job, blocks, error));
    SB_TRY(check_unused(&job, error));
    if (load != SBCKPT_LOAD_EAGER)
        SB_TRY(prepare_paging(&job, error));
    sb_pager_set_origin(pager, snapshot);
    for (size_t i = 0; i < count; i++)
        SB_TRY(restore_region(&job, job.regions[i], block_at(blocks, i), error));

    pthread_mutex_lock(&pager->lock);
    pager->load = job.load;
    pager->stays_eager = job.load == SBCKPT_LOAD_EAGER;
    pthread_mutex_unlock(&pager->lock);
    sb_pager_fetch_ahead(pager);
    return 0;
}
