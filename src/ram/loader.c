/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading absent pages from the store. Faults have a work queue of their own, so
 * one never waits behind a prefetch, even of the same page. Every thread and buffer
 * is there from the start. Once the loader is stopping, what is queued is dropped.
 */
#include <sys/queue.h>

#include "catalog/store.h"
#include "ram/pager.h"
#include "util/error.h"
#include "util/work.h"

#define FAULT_THREADS 6
#define PREFETCH_THREADS 2
#define RANGES_MAX 65536
#define CLUSTER_PAGES 4     /* loaded with any fault: neighbours tend to share a frame */
#define READ_AHEAD_PAGES 64 /* at most */
#define RETRY_NS (100 * SB_MILLISECOND)

/* Pages that are wanted: the one of a fault, or any number to prefetch. */
typedef struct range {
    sb_job job; /* of a fault */
    TAILQ_ENTRY(range) link;
    sb_loader *loader;
    sb_region *region; /* a reference */
    uint64_t first, end;
    uint64_t queued_ns;
    bool is_repeated; /* perhaps after its page was loaded, and a rewind dropped it again */
} range;

typedef struct range_list {
    TAILQ_HEAD(, range) all;
    size_t count;
} range_list;

typedef struct worker {
    sb_job job; /* of one that prefetches: it runs until no range is left */
    bool is_submitted;
    sb_loader *loader;
    uint8_t *buffer;
    uint64_t pages[SB_CHUNK_PAGES];
} worker;

struct sb_loader {
    sbckpt_pager *pager;
    sb_work_queue fault_queue, prefetch_queue;
    atomic_bool has_warned;
    pthread_mutex_t lock; /* taken before a work queue's */
    pthread_cond_t stopped;
    atomic_bool stopping;
    range_list faults; /* queued, or in hand */
    range_list prefetches;
    worker workers[FAULT_THREADS + PREFETCH_THREADS]; /* one for each thread; faults' first */
};

/* Call it under the lock. Returns NULL if the list is full, or if there is no memory. */
static range *range_add(sb_loader *loader, range_list *list, sb_region *region, uint64_t first,
                        uint64_t end)
{
    range *added = list->count < RANGES_MAX ? malloc(sizeof(*added)) : NULL;
    if (!added)
        return NULL;
    *added = (range){.loader = loader, sb_region_ref(region), first, end, sb_now_ns()};
    TAILQ_INSERT_TAIL(&list->all, added, link);
    list->count++;
    return added;
}

/* Under the lock. Its reference to the region passes to the caller. */
static sb_region *range_remove(range_list *list, range *old)
{
    sb_region *region = old->region;
    TAILQ_REMOVE(&list->all, old, link);
    list->count--;
    free(old);
    return region;
}

/* Returns false when it is time to stop. */
static bool rest(sb_loader *loader, uint64_t duration_ns)
{
    uint64_t deadline_ns = sb_now_ns() + duration_ns;
    SB_LOCKED(&loader->lock);
    while (!loader->stopping && sb_cond_wait_until(&loader->stopped, &loader->lock, deadline_ns))
        continue;
    return !loader->stopping;
}

static bool is_damage(int code)
{
    return code == -EBADMSG || code == -ENOTSUP;
}

/* How many pages in a row have been loaded from `page` on, going by `step`. */
static unsigned streak(sb_region *region, uint64_t page, int step)
{
    SB_LOCKED(&region->lock);
    unsigned length = 0;
    for (; length < READ_AHEAD_PAGES && page < region->pages; page += step, length++)
        if (region->hashes[page] == 0 || region->hashes[page] == region->zero_hash)
            break;
    return length;
}

/*
 * Lists the pages to load for a fault. If the guest is moving through memory in either direction,
 * it reads ahead by as many pages as lie loaded just behind it, so no more is wasted than was
 * used.
 */
static size_t list_window(sb_region *region, uint64_t page, uint64_t *pages)
{
    uint64_t cluster = page - page % CLUSTER_PAGES;
    uint64_t chunk_first = page - page % SB_CHUNK_PAGES;
    uint64_t first = sb_min(cluster, page + 1 - sb_min(streak(region, page + 1, 1), page + 1));
    uint64_t end = sb_max(cluster + CLUSTER_PAGES, page + streak(region, page - 1, -1));
    if (region->backing.is_huge) {
        first = chunk_first;
        end = chunk_first + SB_CHUNK_PAGES;
    }
    end = sb_min(end, sb_min(chunk_first + SB_CHUNK_PAGES, region->pages));
    size_t count = 0;
    for (first = sb_max(first, chunk_first); first < end; first++)
        pages[count++] = first;
    return count;
}

/*
 * Leaves what it loaded as the first `loaded` of the worker's pages. Returns -EAGAIN, with no
 * error, if a rewind has left the page to be loaded again.
 */
static int try_fault(worker *self, const range *fault, const sbckpt_volume *origin, bool alone,
                     size_t *loaded, sbckpt_error *error)
{
    sb_region *region = fault->region;
    uint64_t chunk = fault->first / SB_CHUNK_PAGES;
    SB_TRY(sb_region_survey(region, origin, chunk, error));
    self->loader->pager->loaded_pages += sb_region_borrow_chunk(region, origin, chunk);
    sb_pageset absent = sb_region_absent(region, chunk);
    if (sb_pageset_has(&absent, fault->first % SB_CHUNK_PAGES)) {
        self->pages[0] = fault->first;
        size_t count = alone ? 1 : list_window(region, fault->first, self->pages);
        int result =
            sb_region_load(region, origin, self->pages, count, self->buffer, loaded, error);
        self->loader->pager->loaded_pages += *loaded;
        if (result != 0 || *loaded == count)
            return result;
    }
    /* A hole, or discarded meanwhile. If it has been loaded, this only wakes the guest. */
    return sb_pager_refill(region, fault->first, error);
}

static int load_fault(worker *self, const range *fault, bool alone, sbckpt_error *error)
{
    SB_AUTO_ORIGIN const sbckpt_volume *origin = sb_region_hold_origin(fault->region);
    size_t loaded = 0;
    if (!origin) /* a rewind was undone */
        return sb_pager_refill(fault->region, fault->first, error);
    SB_TRY(try_fault(self, fault, origin, alone, &loaded, error));
    /* A hole is noted too: the guest waited for its part of the tree. */
    sb_hints_note(sb_hints_of(sbckpt_volume_snapshot(origin)), origin,
                  loaded ? self->pages : &fault->first, sb_max(loaded, 1),
                  sb_now_ns() - fault->queued_ns);
    return 0;
}

static void serve_fault(worker *self, const range *fault)
{
    sbckpt_pager *pager = self->loader->pager;
    sbckpt_error error;
    int result;
    /* Retries ask for the one page: a damaged neighbour is no reason to end the guest. */
    for (bool alone = false; (result = load_fault(self, fault, alone, &error)) != 0; alone = true) {
        if (result == -EAGAIN)
            sb_error_set(&error, result, "its checkpoint keeps changing");
        if ((alone && is_damage(error.code)) ||
            sb_now_ns() - fault->queued_ns >= pager->options.timeout_ns) {
            sb_error_prefix(&error, "cannot load page %" PRIu64 " of %s", fault->first,
                            fault->region->name);
            sb_pager_fail(pager, &error);
            return;
        }
        if (alone && result != -EAGAIN && !rest(self->loader, RETRY_NS))
            return;
    }
    pager->store_wait_ns += sb_now_ns() - fault->queued_ns;
    pager->waiting_faults--;
}

static void fault_run(sb_job *job)
{
    range *fault = (range *)job;
    sb_loader *loader = fault->loader;
    uint8_t *place = fault->region->address + fault->first * SB_PAGE;
    if (!loader->stopping)
        serve_fault(&loader->workers[job->thread], fault);
    pthread_mutex_lock(&loader->lock);
    bool wakes = fault->is_repeated && !loader->stopping && !loader->pager->has_failed;
    sb_region *region = range_remove(&loader->faults, fault);
    pthread_mutex_unlock(&loader->lock);
    if (wakes)
        sb_uffd_wake(region->uffd, place);
    sb_region_unref(region);
}

/* Lists pages of one region, from as many ranges as fit. Returns a reference to it, or NULL. */
static sb_region *take_batch(worker *self, size_t *count)
{
    range_list *list = &self->loader->prefetches;
    SB_LOCKED(&self->loader->lock);
    range *next = TAILQ_FIRST(&list->all);
    self->is_submitted = next && !self->loader->stopping;
    if (!self->is_submitted)
        return NULL;
    sb_region *region = sb_region_ref(next->region);
    for (*count = 0; *count < SB_CHUNK_PAGES && next && next->region == region;) {
        self->pages[(*count)++] = next->first++;
        if (next->first == next->end)
            sb_region_unref(range_remove(list, next));
        next = TAILQ_FIRST(&list->all);
    }
    return region;
}

/* Returns 0 if it is time to stop, and otherwise fails only for damage. */
static int load_batch(worker *self, sb_region *region, const uint64_t *list, size_t count,
                      sbckpt_error *error)
{
    int result;
    do {
        SB_AUTO_ORIGIN const sbckpt_volume *origin = sb_region_hold_origin(region);
        uint64_t pages[SB_CHUNK_PAGES]; /* loading overwrites its list */
        if (!origin)
            return 0;
        memcpy(pages, list, count * sizeof(*pages));
        result = sb_prefetch_pages(self->loader->pager, region, origin, pages, count, self->buffer,
                                   error);
    } while (result != 0 && !is_damage(result) && rest(self->loader, RETRY_NS));
    return is_damage(result) ? result : 0;
}

/* Nothing here is fatal: the guest may never want these pages. */
static void prefetch_run(sb_job *job)
{
    worker *self = (worker *)job;
    size_t count;
    for (sb_region *region; (region = take_batch(self, &count)); sb_region_unref(region)) {
        sbckpt_error error;
        uint64_t owed_ns = sb_bucket_take(&self->loader->pager->pace, 0);
        if (owed_ns > 0 && !rest(self->loader, owed_ns))
            continue;
        if (load_batch(self, region, self->pages, count, &error) == 0)
            continue;
        if (!atomic_exchange(&self->loader->has_warned, true))
            sb_store_warn(self->loader->pager->store,
                          "part of %s cannot be loaded, and the guest ends if it needs that: %s",
                          region->name, error.message);
        for (size_t i = 0; i < count; i++) /* for those that are sound */
            load_batch(self, region, &self->pages[i], 1, &error);
    }
}

static int workers_start(sb_loader *loader, sbckpt_error *error)
{
    for (size_t i = 0; i < SB_COUNT(loader->workers); i++) {
        loader->workers[i].job.run = prefetch_run;
        loader->workers[i].loader = loader;
        if (!(loader->workers[i].buffer = aligned_alloc(SB_PAGE, SB_CHUNK_BYTES)))
            return sb_fail_memory(error);
    }
    SB_TRY(sb_work_queue_start(&loader->fault_queue, FAULT_THREADS, error));
    return sb_work_queue_start(&loader->prefetch_queue, PREFETCH_THREADS, error);
}

int sb_loader_new(sbckpt_pager *pager, sb_loader **result, sbckpt_error *error)
{
    sb_loader *loader = malloc(sizeof(*loader));
    if (!loader)
        return sb_fail_memory(error);
    *loader = (sb_loader){
        .pager = pager,
        .fault_queue = SB_WORK_QUEUE_INIT("sbckpt-fault", FAULT_THREADS),
        .prefetch_queue = SB_WORK_QUEUE_INIT("sbckpt-prefetch", PREFETCH_THREADS),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .stopped = PTHREAD_COND_INITIALIZER,
        .faults = {TAILQ_HEAD_INITIALIZER(loader->faults.all)},
        .prefetches = {TAILQ_HEAD_INITIALIZER(loader->prefetches.all)},
    };
    int code = workers_start(loader, error);
    if (code != 0)
        sb_loader_free(SB_STEAL(loader));
    *result = loader;
    return code;
}

void sb_loader_free(sb_loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->stopped);
    pthread_mutex_unlock(&loader->lock);

    sb_work_queue_stop(&loader->fault_queue);
    sb_work_queue_stop(&loader->prefetch_queue);
    for (size_t i = 0; i < SB_COUNT(loader->workers); i++)
        free(loader->workers[i].buffer);
    while (loader->prefetches.count > 0)
        sb_region_unref(range_remove(&loader->prefetches, TAILQ_FIRST(&loader->prefetches.all)));
    free(loader);
}

/*
 * A waiting thread faults again with each signal, and would so take every worker
 * for one slow page. Installing that page wakes all who wait for it.
 */
void sb_loader_fault(sb_loader *loader, sb_region *region, uint64_t page)
{
    SB_LOCKED(&loader->lock);
    for (range *other = TAILQ_FIRST(&loader->faults.all); other; other = TAILQ_NEXT(other, link)) {
        if (other->region == region && other->first == page) {
            other->is_repeated = true;
            return;
        }
    }
    range *fault = range_add(loader, &loader->faults, region, page, page + 1);
    if (!fault) {
        sb_uffd_wake(region->uffd, region->address + page * SB_PAGE); /* to fault again */
        return;
    }
    loader->pager->store_faults++;
    loader->pager->waiting_faults++;
    fault->job.run = fault_run;
    /* This cannot fail, since the queue's threads were all started with the loader. */
    sb_work_queue_submit(&loader->fault_queue, &fault->job, NULL);
}

/*
 * A worker leaves only when it finds the list empty, under the lock, so no range is overlooked. A
 * range that finds no room is dropped: its pages are loaded when the guest faults on them.
 */
void sb_loader_prefetch(sb_loader *loader, sb_region *region, uint64_t first, uint64_t end)
{
    SB_LOCKED(&loader->lock);
    range_add(loader, &loader->prefetches, region, first, end);
    for (size_t i = FAULT_THREADS; i < SB_COUNT(loader->workers); i++) {
        worker *each = &loader->workers[i];
        if (!each->is_submitted)
            sb_work_queue_submit(&loader->prefetch_queue, &each->job, NULL);
        each->is_submitted = true;
    }
}
