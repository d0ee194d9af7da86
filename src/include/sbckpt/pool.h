/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A pool of Ceph that need hold no store, for programs that move data between a
 * store and librbd or librados. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_POOL_H
#define SBCKPT_POOL_H

#include <sbckpt/store.h>

typedef struct sbckpt_pool sbckpt_pool;

/*
 * Connects to "rados:POOL[/NAMESPACE]" as sbckpt_store_open() would, on a
 * connection of its own. -ENODEV if there is no such pool.
 */
SBCKPT_API int sbckpt_pool_open(const char *location, const sbckpt_store_options *options,
                                sbckpt_pool **pool, sbckpt_error *error);
SBCKPT_API void sbckpt_pool_close(sbckpt_pool *pool);

/* A rados_ioctx_t, lent. Its operations fail at the timeout, and at once if the pool is full. */
SBCKPT_API void *sbckpt_pool_get_ioctx(const sbckpt_pool *pool);

#endif
