/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Filling the node cache before a restore asks. Any thread may use a prefetcher.
 * Include <sbckpt.h>, not this file.
 *
 * Prefetchers on many nodes can share one reading of the store: a *sender* turns
 * each pack that it reads into datagrams, and *receivers* put them together
 * again. The caller moves the datagrams, which may be lost, repeated, reordered
 * or forged: a pack counts only once it matches a digest in the store.
 */
#ifndef SBCKPT_PREFETCH_H
#define SBCKPT_PREFETCH_H

#include <sbckpt/snapshot.h>

#define SBCKPT_DATAGRAM_BYTES_MAX 1440

typedef struct sbckpt_prefetcher sbckpt_prefetcher;

/* Returns 0, or a negative errno value, which is counted and otherwise taken for a loss. */
typedef int sbckpt_datagram_fn(void *opaque, const void *data, size_t length_bytes);

typedef struct sbckpt_prefetcher_options {
    size_t size;
    uint64_t rate_bytes;      /* a second, from the store; default: no limit */
    sbckpt_datagram_fn *send; /* makes it a sender */
    void *opaque;
    uint64_t send_rate_bytes; /* a second; default: 50 MiB */
    bool receives;
    uint64_t patience_ns; /* for a sender that has gone quiet; default: 5 s */
} sbckpt_prefetcher_options;

/*
 * The store must have been opened with `use_cache`. -ENOTSUP if it has no node
 * cache all the same, as a dir: store has not.
 */
SBCKPT_API int sbckpt_prefetcher_new(sbckpt_store *store, const sbckpt_prefetcher_options *options,
                                     sbckpt_prefetcher **prefetcher, sbckpt_error *error);
SBCKPT_API void sbckpt_prefetcher_free(sbckpt_prefetcher *prefetcher);

/* Caches all of a snapshot but what it shares with `since`, which may be NULL. */
SBCKPT_API int sbckpt_prefetcher_load(sbckpt_prefetcher *prefetcher, sbckpt_snapshot *snapshot,
                                      sbckpt_snapshot *since, sbckpt_error *error);

/* Caches just the pages that the hints of a checkpoint name. It sends and receives nothing. */
SBCKPT_API int sbckpt_prefetcher_load_hinted(sbckpt_prefetcher *prefetcher,
                                             sbckpt_snapshot *snapshot, sbckpt_error *error);

/* Gives a receiver one datagram, of any content. Never waits for the store. */
SBCKPT_API void sbckpt_prefetcher_receive(sbckpt_prefetcher *prefetcher, const void *data,
                                          size_t length_bytes);

typedef struct sbckpt_prefetch_status {
    size_t size;
    uint64_t pages; /* that were made sure of, whether or not they were cached already */
    uint64_t sent_packs, sent_bytes, send_failures;
    uint64_t received_packs; /* that matched their digest */
    uint64_t received_bytes; /* of all datagrams */
    uint64_t repaired_bytes; /* that were lost, and read from the store */
    uint64_t rejected_packs; /* that did not match */
} sbckpt_prefetch_status;

/* Fills as much as status->size has room for: start from SBCKPT_INIT(). Never waits. */
SBCKPT_API void sbckpt_prefetcher_get_status(sbckpt_prefetcher *prefetcher,
                                             sbckpt_prefetch_status *status);

#endif
