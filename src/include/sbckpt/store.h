/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Stores. Any thread may use a store handle. Whatever is opened from one keeps
 * it alive, so handles may be closed in any order. Include <sbckpt.h>, not this
 * file.
 */
#ifndef SBCKPT_STORE_H
#define SBCKPT_STORE_H

#include <sbckpt/base.h>

/* Called from any thread, with one line that the user should see. */
typedef void sbckpt_warning_fn(void *opaque, const char *message);

typedef struct sbckpt_store_options {
    size_t size;
    uint64_t timeout_ns;         /* for each operation; default: SBCKPT_TIMEOUT, then the next */
    uint64_t default_timeout_ns; /* default: 30 s */
    const char *user;            /* Ceph's client id, without "client." */
    const char *key;             /* its secret; default: Ceph's keyrings */
    const char *config_path;     /* default: where Ceph's own tools look */
    sbckpt_warning_fn *on_warning;
    void *opaque;
    bool use_cache; /* read a remote store through the node cache, SBCKPT_CACHE */
} sbckpt_store_options;

/* How the pools that sbckpt_store_init() creates protect their data. */
typedef struct sbckpt_layout {
    size_t size;
    unsigned replicas;      /* default: one copy */
    unsigned data_chunks;   /* K of an erasure-coded data pool; 0 for none */
    unsigned coding_chunks; /* M */
    const char *data_pool;  /* default: the store's own pool, or POOL-data if erasure-coded */
} sbckpt_layout;

typedef struct sbckpt_store_info {
    const char *location;
    const char *data_pool; /* NULL if packs are beside the catalog */
    uint64_t id;           /* random */
    unsigned format;
    bool created;      /* sbckpt_store_init() made the store, and did not find it */
    bool created_pool; /* and it made a pool for it */
} sbckpt_store_info;

/*
 * `location` is "rados:POOL[/NAMESPACE]" or "dir:PATH". NULL means SBCKPT_STORE,
 * or else dir:$XDG_DATA_HOME/sbckpt. `options` may be NULL.
 */
SBCKPT_API int sbckpt_store_open(const char *location, const sbckpt_store_options *options,
                                 sbckpt_store **store, sbckpt_error *error);

/* Opens the store, creating it first if there is none. Never changes one that exists. */
SBCKPT_API int sbckpt_store_init(const char *location, const sbckpt_store_options *options,
                                 const sbckpt_layout *layout, sbckpt_store **store,
                                 sbckpt_error *error);

SBCKPT_API void sbckpt_store_close(sbckpt_store *store);

SBCKPT_API const sbckpt_store_info *sbckpt_store_get_info(const sbckpt_store *store);

/* What this handle has read from packs. */
typedef struct sbckpt_traffic {
    size_t size;
    uint64_t reads;         /* operations on the store */
    uint64_t fetched_bytes; /* from the store */
    uint64_t cached_bytes;  /* from the node cache */
} sbckpt_traffic;

/* Fills as much as traffic->size has room for: start from SBCKPT_INIT(). Never waits. */
SBCKPT_API void sbckpt_store_get_traffic(sbckpt_store *store, sbckpt_traffic *traffic);

/* Also applies to operations that are waiting now: shorten it to exit promptly. */
SBCKPT_API void sbckpt_store_set_timeout(sbckpt_store *store, uint64_t timeout_ns);

#endif
