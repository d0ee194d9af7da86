/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gc/pace.h"

#include "util/error.h"

#define SLICE_NS (50 * SB_MILLISECOND)  /* between looks for a cancellation */
#define CREDIT_NS (50 * SB_MILLISECOND) /* of idle time that may be made up for */
#define OPERATION_BYTES (4 * SB_KIB)    /* the least that an operation costs the store */

int sb_pace_sleep(const sb_pace *pace, uint64_t duration_ns, sbckpt_error *error)
{
    const sbckpt_gc_options *options = pace->options;
    sb_bell silent = SB_BELL_INIT;
    for (uint64_t now_ns = sb_now_ns(), end_ns = now_ns + duration_ns;; now_ns = sb_now_ns()) {
        if (options->is_cancelled && options->is_cancelled(options->opaque))
            return sb_fail(error, -EINTR, "interrupted");
        if (now_ns >= end_ns)
            return 0;
        sb_bell_sleep(&silent, sb_min(end_ns - now_ns, SLICE_NS));
    }
}

int sb_pace_spend(sb_pace *pace, uint64_t bytes, sbckpt_error *error)
{
    uint64_t rate_bytes = pace->options->rate_bytes, now_ns = sb_now_ns();
    if (rate_bytes != 0)
        pace->due_ns = sb_max(pace->due_ns + CREDIT_NS, now_ns) - CREDIT_NS +
                       sb_max(bytes, OPERATION_BYTES) * SB_SECOND / rate_bytes;
    return sb_pace_sleep(pace, pace->due_ns > now_ns ? pace->due_ns - now_ns : 0, error);
}

static int paced_read(sb_backend *backend, sb_read *reads, size_t count, sbckpt_error *error)
{
    sb_pace *pace = (sb_pace *)backend;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = 0;
        for (size_t j = 0; j < reads[i].extent_count; j++)
            bytes += reads[i].extents[j].length;
        SB_TRY(sb_pace_spend(pace, bytes, error));
    }
    return pace->store->backend->ops->blob_read(pace->store->backend, reads, count, error);
}

int sb_pace_init(sb_pace *pace, sbckpt_store *store, const sbckpt_gc_options *options,
                 sbckpt_error *error)
{
    static const sb_backend_ops ops = {.blob_read = paced_read};
    *pace = (sb_pace){{&ops, store->backend->location}, .store = store, .options = options};
    return sb_shelf_init(&pace->shelf, &pace->backend, store->info.id, error);
}

void sb_pace_free(sb_pace *pace)
{
    sb_shelf_free(&pace->shelf);
}
