/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Follows the changes to an external drive, and keeps the old pages that its cut still needs. */
#include "disk/external.h"

#include "util/error.h"
#include "util/thread.h"

/* Only whether a page is kept matters, not since when. */
#define KEPT_GENERATION 1
#define KEEP_PAGES_MAX 256

int sbckpt_external_open(const sbckpt_external_options *options, sbckpt_external **external,
                         sbckpt_error *error)
{
    SB_AUTO_FREE sbckpt_external *made = calloc(1, sizeof(*made));
    if (!made)
        return sb_fail_memory(error);
    SB_TRY(sb_options_load(&made->options, sizeof(made->options), options, error));
    if (!made->options.read || !made->options.find_zeros || !made->options.release)
        return sb_fail(error, -EINVAL, "an external drive needs all of its callbacks");
    SB_TRY(sb_slots_open(&made->slots, error));
    pthread_mutex_init(&made->lock, NULL);
    made->holders = 1;
    made->generation = made->reset_generation = 1;
    *external = SB_STEAL(made);
    return 0;
}

sbckpt_external *sb_external_ref(sbckpt_external *external)
{
    external->holders++;
    return external;
}

void sb_external_unref(sbckpt_external *external)
{
    if (!external || --external->holders > 0)
        return;
    external->options.release(external->options.opaque);
    sb_map_clear(&external->changed);
    sb_slots_close(external->slots);
    free(external);
}

void sbckpt_external_close(sbckpt_external *external)
{
    if (external)
        sbckpt_external_reset(external, "was removed");
    sb_external_unref(external);
}

/* A cut that has failed needs nothing more. */
static void cut_fail(sb_external_cut_state *cut, const sbckpt_error *cause)
{
    if (cut->first_page < cut->end_page)
        cut->failure = *cause;
    cut->end_page = 0;
}

static void reset_locked(sbckpt_external *external)
{
    external->reset_generation = external->generation;
    sb_map_clear(&external->changed);
}

void sbckpt_external_reset(sbckpt_external *external, const char *cause)
{
    sbckpt_error failure;
    sb_error_set(&failure, -ESTALE, "the drive %s before it was read", cause);
    SB_LOCKED(&external->lock);
    cut_fail(&external->cut, &failure);
    reset_locked(external);
}

void sbckpt_external_note_change(sbckpt_external *external, uint64_t offset, uint64_t length_bytes)
{
    uint64_t page = offset / SB_PAGE;
    uint64_t end_page = sb_min(sb_pages_in(offset + length_bytes), SB_MAP_PAGES);
    SB_LOCKED(&external->lock);
    /* After a reset, the next cut needs every page anyway. */
    if (external->generation > external->reset_generation && page < end_page &&
        !sb_map_set(&external->changed, page, end_page - page, NULL, external->generation))
        reset_locked(external);
}

sb_run sb_external_next_run(const sb_external_cut_state *cut, uint64_t page, uint64_t end_page)
{
    while (page < end_page) {
        if (cut->since == 0)
            return (sb_run){.page = page, .count = end_page - page};
        sb_run run = sb_map_find(&cut->changed, page, end_page, cut->since);
        if (run.kind != SB_RUN_UNCHANGED)
            return run;
        page += run.count;
    }
    return (sb_run){.page = end_page};
}

/* Under the lock, the first run that is needed and not kept. */
static sb_run unkept_find(const sb_external_cut_state *cut, uint64_t page, uint64_t end_page)
{
    page = sb_max(page, cut->first_page);
    end_page = sb_min(end_page, cut->end_page);
    for (;;) {
        sb_run run = sb_external_next_run(cut, page, end_page);
        if (run.count > 0)
            run = sb_map_find(&cut->kept, run.page, run.page + run.count, 0);
        if (run.count == 0 || run.kind == SB_RUN_UNCHANGED)
            return run;
        page = run.page + run.count;
    }
}

bool sbckpt_external_find_needed(sbckpt_external *external, uint64_t offset, uint64_t end,
                                 sbckpt_external_range *range)
{
    SB_LOCKED(&external->lock);
    sb_run run = unkept_find(&external->cut, sb_min(offset, end) / SB_PAGE, sb_pages_in(end));
    if (offset >= end || run.count == 0)
        return false;
    uint64_t start = run.page * SB_PAGE;
    *range = (sbckpt_external_range){start,
                                     sb_min(run.count * SB_PAGE, external->cut.size_bytes - start)};
    return true;
}

/* `list` has a slot for each page, or is NULL for zeros. */
static int pages_enter(sbckpt_external *external, uint64_t first_page, uint64_t count,
                       const sb_slot *list, sbckpt_error *error)
{
    SB_LOCKED(&external->lock);
    sb_run run = {.page = first_page};
    while ((run = unkept_find(&external->cut, run.page + run.count, first_page + count)).count > 0)
        if (!sb_map_set(&external->cut.kept, run.page, run.count,
                        list ? list + (run.page - first_page) : NULL, KEPT_GENERATION))
            return sb_fail_memory(error);
    return 0;
}

static int pages_keep(sbckpt_external *external, uint64_t page, uint64_t count, void *data,
                      sbckpt_error *error)
{
    if (sb_is_zero(data, count * SB_PAGE))
        return pages_enter(external, page, count, NULL, error);
    sb_slot list[KEEP_PAGES_MAX];
    SB_TRY(sb_slots_take(external->slots, list, count, error));
    sb_vector vector = {&(struct iovec){data, count * SB_PAGE}, 1};
    int result = sb_slots_write(external->slots, list, count, vector, 0, error);
    if (result == 0)
        result = pages_enter(external, page, count, list, error);
    sb_slots_release_list(external->slots, list, count);
    return result;
}

static int range_keep(sbckpt_external *external, const sbckpt_external_range *range,
                      sbckpt_error *error)
{
    uint64_t page = range->offset / SB_PAGE, count = sb_pages_in(range->length_bytes);
    if (!range->data)
        return pages_enter(external, page, count, NULL, error);
    for (uint64_t done = 0; done < count; done += KEEP_PAGES_MAX)
        SB_TRY(pages_keep(external, page + done, sb_min(count - done, KEEP_PAGES_MAX),
                          (uint8_t *)range->data + done * SB_PAGE, error));
    return 0;
}

void sbckpt_external_keep(sbckpt_external *external, const sbckpt_external_range *range)
{
    sbckpt_error failure;
    if (range_keep(external, range, &failure) != 0) {
        SB_LOCKED(&external->lock);
        cut_fail(&external->cut, &failure);
    }
}

void sb_external_source_clear(sb_external_source *source)
{
    sb_external_unref(source->external);
    free(source->saved.items);
}

void sb_external_cut(const sb_external_source *source, const sbckpt_commit *commit)
{
    sbckpt_external *external = source->external;
    uint64_t since = sb_progress_of_base(&source->saved, commit);
    SB_LOCKED(&external->lock);
    external->cut = (sb_external_cut_state){
        .size_bytes = source->size_bytes,
        .generation = external->generation++,
        .changed = sb_map_copy(&external->changed),
        .since = since < external->reset_generation ? 0 : since,
        .end_page = sb_pages_in(source->size_bytes),
        .kept = {.slots = external->slots},
    };
}

void sb_external_end(const sb_external_source *source)
{
    sbckpt_external *external = source->external;
    pthread_mutex_lock(&external->lock);
    sb_external_cut_state ended = external->cut;
    external->cut = (sb_external_cut_state){0};
    pthread_mutex_unlock(&external->lock);
    sb_map_clear(&ended.changed);
    sb_map_clear(&ended.kept);

    /* No commit will build on less than the oldest mark. */
    SB_LOCKED(&external->lock);
    if (source->saved.count > 0)
        sb_map_forget(&external->changed, 0, SB_MAP_PAGES, source->saved.items[0].position);
}
