/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Short ways to use a backend in its tests. Each reports to test_error. */
#ifndef TEST_BACKENDS_H
#define TEST_BACKENDS_H

#include "backend/backend.h"
#include "support/memory_backend.h"
#include "support/test.h"
#include "util/thread.h"

#define TEST_TABLE "table"

static inline sb_bytes text_bytes(const char *text)
{
    return (sb_bytes){(const uint8_t *)text, strlen(text)};
}

static inline int backend_open(const char *location, const sbckpt_layout *layout,
                               sb_backend **backend)
{
    sbckpt_store_options options = SBCKPT_INIT(sbckpt_store_options, .timeout_ns = 60 * SB_SECOND);
    if (sb_has_prefix(location, MEMORY_SCHEME)) {
        *backend = memory_backend_open(location);
        return 0;
    }
    return sb_backend_open(location, &options, layout, backend, &test_error);
}

/* A new store in which TEST_TABLE maps "first" to "1". */
static inline sb_backend *backend_create(const char *location)
{
    sb_backend *backend;
    assert_ok(backend_open(location, &SBCKPT_INIT(sbckpt_layout), &backend));
    assert_ok(backend->ops->table_create(backend, TEST_TABLE, &(sb_pair){"first", text_bytes("1")},
                                         &test_error));
    return backend;
}

/* Sets a key, if it has the value `expected`; NULL for any. */
static inline int key_swap(sb_backend *backend, const char *key, const char *expected,
                           const char *value)
{
    sb_update update = {.guards = &(sb_pair){key, text_bytes(expected ? expected : "")},
                        .guard_count = expected != NULL,
                        .changes = &(sb_pair){key, text_bytes(value)},
                        .change_count = 1};
    return backend->ops->table_update(backend, TEST_TABLE, &update, &test_error);
}

static inline int key_get(sb_backend *backend, const char *key, char text[static 32])
{
    SB_AUTO_BUFFER sb_buffer value = {0};
    int result = backend->ops->table_get(backend, TEST_TABLE, &key, &value, 1, &test_error);
    snprintf(text, 32, "%.*s", (int)value.length, value.data ? (char *)value.data : "");
    return result;
}

static inline void assert_key(sb_backend *backend, const char *key, const char *expected)
{
    char text[32];
    assert_ok(key_get(backend, key, text));
    assert_string_equal(text, expected);
}

static inline int blob_put(sb_backend *backend, const char *name, const char *text,
                           uint64_t version)
{
    sb_write write = {SB_AREA_DATA, name, text_bytes(text), version};
    return sb_blob_write_sync(backend, &write, &test_error);
}

/* Returns the blob's version, or 0 if it cannot be read. */
static inline uint64_t blob_get(sb_backend *backend, const char *name, char text[static 32])
{
    sb_extent extent = {0, 31, text};
    sb_read read = {SB_AREA_DATA, name, &extent, 1};
    bool ok = backend->ops->blob_read(backend, &read, 1, &test_error) == 0 && read.result == 0;
    text[ok ? extent.got : 0] = '\0';
    return ok ? read.version : 0;
}

static inline uint64_t assert_blob(sb_backend *backend, const char *name, const char *expected)
{
    char text[32];
    uint64_t version = blob_get(backend, name, text);
    assert_int_not_equal(version, 0);
    assert_string_equal(text, expected);
    return version;
}

#endif
