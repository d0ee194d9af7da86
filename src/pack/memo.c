/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "pack/memo.h"

#include <sys/queue.h>

#include "util/thread.h"

#define BUCKET_BITS 13

typedef struct entry {
    atomic_uint holders;
    void (*clear)(void *item);
    sb_memo_key key;
    size_t cost_bytes;
    LIST_ENTRY(entry) in_bucket;
    TAILQ_ENTRY(entry) by_age;
    max_align_t item[];
} entry;

struct sb_memo {
    pthread_mutex_t lock;
    size_t limit_bytes, used_bytes;
    TAILQ_HEAD(, entry) by_age; /* oldest first */
    LIST_HEAD(bucket, entry) buckets[1 << BUCKET_BITS];
};

static entry *entry_of(const void *item)
{
    return (entry *)((char *)item - offsetof(entry, item));
}

void *sb_item_new(size_t bytes, void (*clear)(void *item))
{
    entry *fresh = calloc(1, sizeof(entry) + bytes);
    if (!fresh)
        return NULL;
    fresh->holders = 1;
    fresh->clear = clear;
    return fresh->item;
}

void sb_item_drop(const void *item)
{
    entry *held = item ? entry_of(item) : NULL;
    if (!held || --held->holders > 0)
        return;
    if (held->clear)
        held->clear(held->item);
    free(held);
}

sb_memo *sb_memo_new(size_t limit_bytes)
{
    sb_memo *memo = calloc(1, sizeof(*memo));
    if (memo) {
        pthread_mutex_init(&memo->lock, NULL);
        memo->limit_bytes = limit_bytes;
        TAILQ_INIT(&memo->by_age);
    }
    return memo;
}

static void entry_evict(sb_memo *memo, entry *old)
{
    if (!old)
        return;
    LIST_REMOVE(old, in_bucket);
    TAILQ_REMOVE(&memo->by_age, old, by_age);
    memo->used_bytes -= old->cost_bytes;
    sb_item_drop(old->item);
}

void sb_memo_free(sb_memo *memo)
{
    while (memo && !TAILQ_EMPTY(&memo->by_age))
        entry_evict(memo, TAILQ_FIRST(&memo->by_age));
    free(memo);
}

static struct bucket *bucket_of(sb_memo *memo, sb_memo_key key)
{
    return &memo->buckets[sb_ref_mix(key.ref) >> (64 - BUCKET_BITS)];
}

static entry *entry_find(sb_memo *memo, sb_memo_key key)
{
    entry *found = LIST_FIRST(bucket_of(memo, key));
    while (found &&
           !(sb_ref_equal(found->key.ref, key.ref) && found->key.generation == key.generation))
        found = LIST_NEXT(found, in_bucket);
    return found;
}

const void *sb_memo_get(sb_memo *memo, sb_memo_key key)
{
    SB_LOCKED(&memo->lock);
    entry *found = entry_find(memo, key);
    if (!found)
        return NULL;
    TAILQ_REMOVE(&memo->by_age, found, by_age);
    TAILQ_INSERT_TAIL(&memo->by_age, found, by_age);
    found->holders++;
    return found->item;
}

void sb_memo_put(sb_memo *memo, sb_memo_key key, void *item, size_t cost_bytes)
{
    entry *fresh = entry_of(item);
    fresh->key = key;
    fresh->cost_bytes = sizeof(entry) + cost_bytes;
    fresh->holders++;

    SB_LOCKED(&memo->lock);
    entry_evict(memo, entry_find(memo, key));
    LIST_INSERT_HEAD(bucket_of(memo, key), fresh, in_bucket);
    TAILQ_INSERT_TAIL(&memo->by_age, fresh, by_age);
    memo->used_bytes += fresh->cost_bytes;
    while (memo->used_bytes > memo->limit_bytes)
        entry_evict(memo, TAILQ_FIRST(&memo->by_age));
}

void sb_memo_forget(sb_memo *memo, sb_memo_key key)
{
    SB_LOCKED(&memo->lock);
    entry_evict(memo, entry_find(memo, key));
}
