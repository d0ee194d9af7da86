/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The threads that read absent pages from the store. Faults have threads of their
 * own, so one never queues behind a prefetch, even of the same page.
 */
#include "ram/pager.h"
#include "reader/pages.h"
#include "util/error.h"

#define FAULT_THREADS 6
#define PREFETCH_THREADS 2
#define PREFETCH_JOBS_MAX 65536
#define CLUSTER_PAGES 4     /* loaded with any fault: neighbours tend to share a frame */
#define READ_AHEAD_PAGES 64 /* at most */
#define RETRY_NS (100 * SB_MILLISECOND)

typedef struct job {
    struct job *next;
    sb_region *region;
    uint64_t first, end;
    uint64_t queued_ns;
} job;

typedef struct queue {
    job *head, *tail;
    size_t length;
    pthread_cond_t filled;
} queue;

typedef struct worker {
    sb_loader *loader;
    pthread_t thread;
    job fault; /* in hand, if it has a region; under the lock */
    uint8_t *buffer;
    uint64_t pages[SB_STRETCH_PAGES];
} worker;

struct sb_loader {
    sbckpt_pager *pager;
    pthread_mutex_t lock;
    pthread_cond_t stopped;
    bool stopping;
    atomic_bool has_warned;
    queue faults, prefetches;
    worker workers[FAULT_THREADS + PREFETCH_THREADS];
    size_t worker_count;
};

/* Under the lock. */
static bool enqueue(queue *jobs, sb_region *region, uint64_t first, uint64_t end)
{
    job *added = jobs->length < PREFETCH_JOBS_MAX ? malloc(sizeof(*added)) : NULL;
    if (!added)
        return false;
    *added = (job){NULL, sb_region_ref(region), first, end, sb_now_ns()};
    *(jobs->head ? &jobs->tail->next : &jobs->head) = added;
    jobs->tail = added;
    jobs->length++;
    pthread_cond_signal(&jobs->filled);
    return true;
}

/* Under the lock. The job's reference to its region passes to the caller. */
static job dequeue(queue *jobs)
{
    SB_AUTO_FREE job *first = jobs->head;
    jobs->head = first->next;
    jobs->length--;
    return *first;
}

/* Under the lock. Returns false when it is time to stop. */
static bool await_job(sb_loader *loader, queue *jobs)
{
    while (!jobs->head && !loader->stopping)
        pthread_cond_wait(&jobs->filled, &loader->lock);
    return !loader->stopping;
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
 * Lists the pages to load for a fault. A sweep in either direction gets as many
 * as it has just been through, so no more is wasted than was used.
 */
static size_t list_window(sb_region *region, uint64_t page, uint64_t *pages)
{
    uint64_t cluster = page - page % CLUSTER_PAGES;
    uint64_t stretch_first = page - page % SB_STRETCH_PAGES;
    uint64_t first = sb_min(cluster, page + 1 - sb_min(streak(region, page + 1, 1), page + 1));
    uint64_t end = sb_max(cluster + CLUSTER_PAGES, page + streak(region, page - 1, -1));
    end = sb_min(end, sb_min(stretch_first + SB_STRETCH_PAGES, region->pages));
    size_t count = 0;
    for (first = sb_max(first, stretch_first); first < end; first++)
        pages[count++] = first;
    return count;
}

/* Leaves what it loaded as the first `loaded` of the worker's pages. */
static int try_fault(worker *self, const job *fault, bool alone, size_t *loaded,
                     sbckpt_error *error)
{
    sb_region *region = fault->region;
    SB_TRY(sb_region_survey(region, fault->first / SB_STRETCH_PAGES, error));
    sb_pageset absent = sb_region_absent(region, fault->first / SB_STRETCH_PAGES);
    if (sb_pageset_has(&absent, fault->first % SB_STRETCH_PAGES)) {
        self->pages[0] = fault->first;
        size_t count = alone ? 1 : list_window(region, fault->first, self->pages);
        int result = sb_region_load(region, self->pages, count, self->buffer, loaded, error);
        self->loader->pager->loaded_pages += *loaded;
        if (result != 0 || *loaded == count)
            return result;
    }
    /* A hole, or discarded meanwhile. If it has been loaded, this only wakes the guest. */
    return sb_region_fill_zeros(region, fault->first, error);
}

static void serve_fault(worker *self, const job *fault)
{
    sbckpt_pager *pager = self->loader->pager;
    sbckpt_error error;
    size_t loaded = 0;
    /* Retries ask for the one page: a damaged neighbour is no reason to end the guest. */
    for (bool alone = false; try_fault(self, fault, alone, &loaded, &error) != 0; alone = true) {
        if ((alone && is_damage(error.code)) ||
            sb_now_ns() - fault->queued_ns >= pager->options.timeout_ns) {
            sb_error_prefix(&error, "cannot load page %" PRIu64 " of %s", fault->first,
                            fault->region->name);
            sb_pager_fail(pager, &error);
            return;
        }
        if (alone && !rest(self->loader, RETRY_NS))
            return;
    }
    uint64_t waited_ns = sb_now_ns() - fault->queued_ns;
    /* A hole is noted too: the guest waited for its part of the tree. */
    sb_hints_note(pager->hints, fault->region->origin, loaded ? self->pages : &fault->first,
                  sb_max(loaded, 1), waited_ns);
    pager->store_wait_ns += waited_ns;
    pager->waiting_faults--;
}

static bool take_fault(worker *self)
{
    SB_LOCKED(&self->loader->lock);
    if (!await_job(self->loader, &self->loader->faults))
        return false;
    self->fault = dequeue(&self->loader->faults);
    return true;
}

static void *serve_faults(void *opaque)
{
    worker *self = opaque;
    while (take_fault(self)) {
        serve_fault(self, &self->fault);
        pthread_mutex_lock(&self->loader->lock);
        sb_region *region = SB_STEAL(self->fault.region);
        pthread_mutex_unlock(&self->loader->lock);
        sb_region_unref(region);
    }
    return NULL;
}

/* Lists pages of one region, from as many jobs as fit. Returns a reference to it, or NULL. */
static sb_region *take_batch(worker *self, size_t *count)
{
    queue *jobs = &self->loader->prefetches;
    SB_LOCKED(&self->loader->lock);
    if (!await_job(self->loader, jobs))
        return NULL;
    sb_region *region = sb_region_ref(jobs->head->region);
    for (*count = 0; *count < SB_STRETCH_PAGES && jobs->head && jobs->head->region == region;) {
        self->pages[(*count)++] = jobs->head->first++;
        if (jobs->head->first == jobs->head->end)
            sb_region_unref(dequeue(jobs).region);
    }
    pthread_cond_signal(&jobs->filled);
    return region;
}

/* Returns 0 if it is time to stop, and otherwise fails only for damage. */
static int load_batch(worker *self, sb_region *region, const uint64_t *list, size_t count,
                      sbckpt_error *error)
{
    int result;
    do {
        uint64_t pages[SB_STRETCH_PAGES]; /* loading overwrites its list */
        memcpy(pages, list, count * sizeof(*pages));
        result = sb_prefetch_pages(self->loader->pager, region, pages, count, self->buffer, error);
    } while (result != 0 && !is_damage(result) && rest(self->loader, RETRY_NS));
    return is_damage(result) ? result : 0;
}

/* Nothing here is fatal: the guest may never want these pages. */
static void *serve_prefetches(void *opaque)
{
    worker *self = opaque;
    size_t count;
    for (sb_region *region; (region = take_batch(self, &count)); sb_region_unref(region)) {
        sbckpt_error error;
        uint64_t owed_ns = sb_bucket_take(&self->loader->pager->pace, 0);
        if (owed_ns > 0 && !rest(self->loader, owed_ns))
            continue;
        if (load_batch(self, region, self->pages, count, &error) == 0)
            continue;
        if (!atomic_exchange(&self->loader->has_warned, true))
            sb_store_warn(sbckpt_snapshot_get_store(sbckpt_volume_snapshot(region->origin)),
                          "part of %s cannot be loaded, and the guest ends if it needs that: %s",
                          region->name, error.message);
        for (size_t i = 0; i < count; i++) /* for those that are sound */
            load_batch(self, region, &self->pages[i], 1, &error);
    }
    return NULL;
}

static int start_worker(sb_loader *loader, sbckpt_error *error)
{
    bool for_faults = loader->worker_count < FAULT_THREADS;
    worker *added = &loader->workers[loader->worker_count];
    added->loader = loader;
    added->buffer = aligned_alloc(SB_PAGE, SB_STRETCH_BYTES);
    if (!added->buffer)
        return sb_fail_memory(error);
    SB_TRY(sb_thread_start(&added->thread, for_faults ? "sbckpt-fault" : "sbckpt-prefetch",
                           for_faults ? serve_faults : serve_prefetches, added, error));
    loader->worker_count++;
    return 0;
}

int sb_loader_new(sbckpt_pager *pager, sb_loader **result, sbckpt_error *error)
{
    sb_loader *loader = malloc(sizeof(*loader));
    if (!loader)
        return sb_fail_memory(error);
    *loader = (sb_loader){
        .pager = pager,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .stopped = PTHREAD_COND_INITIALIZER,
        .faults.filled = PTHREAD_COND_INITIALIZER,
        .prefetches.filled = PTHREAD_COND_INITIALIZER,
    };
    while (loader->worker_count < SB_COUNT(loader->workers)) {
        int started = start_worker(loader, error);
        if (started != 0) {
            sb_loader_free(loader);
            return started;
        }
    }
    *result = loader;
    return 0;
}

void sb_loader_free(sb_loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->stopped);
    pthread_cond_broadcast(&loader->faults.filled);
    pthread_cond_broadcast(&loader->prefetches.filled);
    pthread_mutex_unlock(&loader->lock);

    for (size_t i = 0; i < SB_COUNT(loader->workers); i++) {
        if (i < loader->worker_count)
            pthread_join(loader->workers[i].thread, NULL);
        free(loader->workers[i].buffer);
    }
    while (loader->faults.head)
        sb_region_unref(dequeue(&loader->faults).region);
    while (loader->prefetches.head)
        sb_region_unref(dequeue(&loader->prefetches).region);
    free(loader);
}

static bool is_fault_on(const job *fault, const sb_region *region, uint64_t page)
{
    return fault->region == region && fault->first == page;
}

/* Under the lock. */
static bool is_awaited(const sb_loader *loader, const sb_region *region, uint64_t page)
{
    for (size_t i = 0; i < FAULT_THREADS; i++)
        if (is_fault_on(&loader->workers[i].fault, region, page))
            return true;
    for (const job *queued = loader->faults.head; queued; queued = queued->next)
        if (is_fault_on(queued, region, page))
            return true;
    return false;
}

/*
 * A waiting thread faults again with each signal, and would so take every worker
 * for one slow page. Installing that page wakes all who wait for it.
 */
void sb_loader_fault(sb_loader *loader, sb_region *region, uint64_t page)
{
    SB_LOCKED(&loader->lock);
    if (is_awaited(loader, region, page))
        return;
    if (!enqueue(&loader->faults, region, page, page + 1)) {
        sb_uffd_wake(region->uffd, region->address + page * SB_PAGE, SB_PAGE); /* to fault again */
        return;
    }
    loader->pager->store_faults++;
    loader->pager->waiting_faults++;
}

void sb_loader_prefetch(sb_loader *loader, sb_region *region, uint64_t first, uint64_t end)
{
    SB_LOCKED(&loader->lock);
    enqueue(&loader->prefetches, region, first, end);
}
