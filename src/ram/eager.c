/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loading a whole block before the guest runs, on a few threads so that reads overlap. */
#include <sys/mman.h>

#include "ram/pager.h"
#include "reader/pages.h"
#include "util/error.h"

#define THREADS 4
#define CHUNK_PAGES 1024

typedef struct load {
    sb_region *region;
    bool is_cleared;
    atomic_uint_fast64_t next_page;
} load;

typedef struct worker {
    load *shared;
    pthread_t thread;
    uint64_t pages[CHUNK_PAGES];
    uint64_t loaded;
    int result;
    sbckpt_error error;
} worker;

/* Memory that could not be cleared may be a file's, so what is right already is not written. */
static void receive(void *opaque, size_t index, const void *data)
{
    worker *self = opaque;
    sb_region *region = self->shared->region;
    bool is_cleared = self->shared->is_cleared;
    uint8_t *place = region->address + self->pages[index] * SB_PAGE;
    if (data && (is_cleared || memcmp(place, data, SB_PAGE) != 0))
        memcpy(place, data, SB_PAGE);
    else if (!data && !is_cleared && !sb_is_zero(place, SB_PAGE))
        memset(place, 0, SB_PAGE);
    region->hashes[self->pages[index]] = data ? sb_region_hash(region, data) : region->zero_hash;
    self->loaded += data != NULL;
}

static void *load_chunks(void *opaque)
{
    worker *self = opaque;
    const sb_region *region = self->shared->region;
    uint64_t first;
    while ((first = atomic_fetch_add(&self->shared->next_page, CHUNK_PAGES)) < region->pages) {
        size_t count = sb_min(CHUNK_PAGES, region->pages - first);
        for (size_t i = 0; i < count; i++)
            self->pages[i] = first + i;
        self->result =
            sb_volume_fetch(region->origin, self->pages, count, receive, self, &self->error);
        if (self->result != 0)
            self->shared->next_page = region->pages;
    }
    return NULL;
}

int sb_eager_load(sb_region *region, uint64_t *loaded, sbckpt_error *error)
{
    load shared = {
        .region = region,
        .is_cleared = region->anonymous &&
                      madvise(region->address, region->pages * SB_PAGE, MADV_DONTNEED) == 0,
    };
    worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        workers[i] = (worker){.shared = &shared};

    size_t count = 1; /* this thread is the first */
    while (count < THREADS && count * CHUNK_PAGES < region->pages &&
           sb_thread_start(&workers[count].thread, "sbckpt-load", load_chunks, &workers[count],
                           NULL) == 0)
        count++;
    load_chunks(&workers[0]);

    int result = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            pthread_join(workers[i].thread, NULL);
        *loaded += workers[i].loaded;
        if (workers[i].result != 0)
            result = sb_fail_with(error, &workers[i].error);
    }
    return result;
}
