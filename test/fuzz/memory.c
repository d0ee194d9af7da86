/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "memory.h"

#include <assert.h>

#include "util/error.h"
#include "util/thread.h"

#define MARKER "\n--\n"
#define BLOBS ""

typedef struct item {
    struct item *next; /* in the order of keys */
    char *table, *key;
    sb_buffer value;
} item;

typedef struct memory {
    sb_backend base;
    pthread_mutex_t lock; /* recursive */
    item *items;
} memory;

static memory *memory_of(sb_backend *backend)
{
    return (memory *)backend;
}

/* Items stay in the list once they are in it, so that a walk survives its callback. */
static item *item_at(sb_backend *backend, const char *table, const char *key)
{
    item **link = &memory_of(backend)->items;
    for (; *link && strcmp((*link)->key, key) <= 0; link = &(*link)->next)
        if (strcmp((*link)->key, key) == 0 && strcmp((*link)->table, table) == 0)
            return *link;
    item *added = malloc(sizeof(*added));
    assert(added);
    *added = (item){*link, strdup(table), strdup(key)};
    return *link = added;
}

void memory_set(sb_backend *backend, const char *table, const char *key, sb_bytes value)
{
    SB_LOCKED(&memory_of(backend)->lock);
    item *found = item_at(backend, table, key);
    found->value.length = 0;
    sb_buffer_put(&found->value, value.data, value.length);
}

static void memory_close(sb_backend *backend)
{
    for (item *next, *gone = memory_of(backend)->items; gone; gone = next) {
        next = gone->next;
        sb_buffer_free(&gone->value);
        free(gone->table);
        free(gone->key);
        free(gone);
    }
    free(backend);
}

static int set_data_pool(sb_backend *backend, const char *pool, sbckpt_error *error)
{
    (void)backend, (void)pool, (void)error;
    return 0;
}

static int table_get(sb_backend *backend, const char *table, const char *const *keys,
                     sb_buffer *values, size_t count, sbckpt_error *error)
{
    (void)error;
    SB_LOCKED(&memory_of(backend)->lock);
    for (size_t i = 0; i < count; i++) {
        const item *found = item_at(backend, table, keys[i]);
        values[i].length = 0;
        sb_buffer_put(&values[i], found->value.data, found->value.length);
    }
    return 0;
}

static int table_scan(sb_backend *backend, const char *table, const char *prefix, const char *after,
                      size_t limit, sb_pair_fn *on_pair, void *opaque, sbckpt_error *error)
{
    (void)error;
    pthread_mutex_t *lock = &memory_of(backend)->lock;
    SB_LOCKED(lock);
    size_t count = 0;
    for (const item *next = memory_of(backend)->items; next; next = next->next) {
        if (next->value.length == 0 || strcmp(next->table, table) != 0 ||
            !sb_has_prefix(next->key, prefix) || strcmp(next->key, after) <= 0)
            continue;
        SB_AUTO_BUFFER sb_buffer value = {0};
        sb_buffer_put(&value, next->value.data, next->value.length);
        pthread_mutex_unlock(lock);
        int result = on_pair(opaque, &(sb_pair){next->key, sb_buffer_bytes(&value)});
        pthread_mutex_lock(lock);
        if (result != 0 || ++count == limit)
            return result;
    }
    return 0;
}

static int table_update(sb_backend *backend, const char *table, const sb_update *update,
                        sbckpt_error *error)
{
    SB_LOCKED(&memory_of(backend)->lock);
    for (size_t i = 0; i < update->guard_count; i++)
        if (!sb_bytes_equal(sb_buffer_bytes(&item_at(backend, table, update->guards[i].key)->value),
                            update->guards[i].value))
            return sb_fail(error, -ECANCELED, "a guard failed");
    for (size_t i = 0; i < update->removal_count; i++)
        for (item *next = memory_of(backend)->items; next; next = next->next)
            if (strcmp(next->table, table) == 0 &&
                strcmp(next->key, update->removals[i].first) >= 0 &&
                strcmp(next->key, update->removals[i].end) < 0)
                next->value.length = 0;
    for (size_t i = 0; i < update->change_count; i++)
        memory_set(backend, table, update->changes[i].key, update->changes[i].value);
    return 0;
}

static int blob_read(sb_backend *backend, sb_read *reads, size_t count, sbckpt_error *error)
{
    (void)error;
    SB_LOCKED(&memory_of(backend)->lock);
    for (sb_read *read = reads; read < reads + count; read++) {
        const sb_buffer *blob = &item_at(backend, BLOBS, read->name)->value;
        read->result = blob->length ? 0 : -ENOENT;
        read->size = blob->length;
        read->version = 1;
        for (size_t i = 0; i < read->extent_count; i++) {
            sb_extent *extent = &read->extents[i];
            extent->got =
                sb_min(extent->length, blob->length - sb_min(blob->length, extent->offset));
            if (extent->got > 0)
                memcpy(extent->data, blob->data + extent->offset, extent->got);
        }
    }
    return 0;
}

static void blob_write(sb_backend *backend, const sb_write *write, sb_done_fn *done, void *opaque)
{
    memory_set(backend, BLOBS, write->name, write->data);
    done(opaque, NULL);
}

static int blob_remove(sb_backend *backend, sb_area area, const char *name, uint64_t version,
                       sbckpt_error *error)
{
    (void)area, (void)version, (void)error;
    memory_set(backend, BLOBS, name, (sb_bytes){0});
    return 0;
}

typedef struct listing {
    sb_name_fn *on_name;
    void *opaque;
} listing;

static int name_report(void *opaque, const sb_pair *pair)
{
    const listing *list = opaque;
    return list->on_name(list->opaque, pair->key);
}

static int blob_list(sb_backend *backend, sb_area area, const char *prefix, sb_name_fn *on_name,
                     void *opaque, sbckpt_error *error)
{
    (void)area;
    return table_scan(backend, BLOBS, prefix, "", 0, name_report, &(listing){on_name, opaque},
                      error);
}

static sb_watch *watch(sb_backend *backend, const char *table, sb_bell_fn *on_bell, void *opaque)
{
    (void)backend, (void)table, (void)on_bell, (void)opaque;
    return NULL;
}

static void unwatch(sb_backend *backend, sb_watch *none)
{
    (void)backend, (void)none;
}

static void notify(sb_backend *backend, const char *table)
{
    (void)backend, (void)table;
}

static const sb_backend_ops operations = {
    .close = memory_close,
    .set_data_pool = set_data_pool,
    .table_get = table_get,
    .table_scan = table_scan,
    .table_update = table_update,
    .blob_read = blob_read,
    .blob_write = blob_write,
    .blob_remove = blob_remove,
    .blob_list = blob_list,
    .watch = watch,
    .unwatch = unwatch,
    .notify = notify,
};

static const char *text_take(sb_cursor *cursor)
{
    size_t length = 0;
    while (length < cursor->left && cursor->data[length] >= ' ' && cursor->data[length] <= '~')
        length++;
    const char *text = (const char *)sb_cursor_take(cursor, length + 1);
    cursor->failed |= text && text[length] != '\0';
    return text;
}

sb_backend *memory_load(sb_bytes input)
{
    memory *store = malloc(sizeof(*store));
    assert(store);
    *store = (memory){{&operations, "memory:"}, PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    while (input.length > 0) {
        const uint8_t *marker = memmem(input.data, input.length, MARKER, strlen(MARKER));
        sb_cursor cursor = {input.data, marker ? (size_t)(marker - input.data) : input.length};
        size_t length = cursor.left + (marker ? strlen(MARKER) : 0);
        const char *table = text_take(&cursor), *key = text_take(&cursor);
        if (!cursor.failed)
            memory_set(&store->base, table, key, (sb_bytes){cursor.data, cursor.left});
        input = (sb_bytes){input.data + length, input.length - length};
    }
    return &store->base;
}

void memory_save(sb_backend *backend, sb_buffer *input)
{
    SB_LOCKED(&memory_of(backend)->lock);
    for (const item *next = memory_of(backend)->items; next; next = next->next) {
        if (next->value.length == 0)
            continue;
        sb_buffer_put(input, next->table, strlen(next->table) + 1);
        sb_buffer_put(input, next->key, strlen(next->key) + 1);
        sb_buffer_put(input, next->value.data, next->value.length);
        sb_buffer_put(input, MARKER, strlen(MARKER));
    }
}
