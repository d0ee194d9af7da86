/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An sbckpt_pool is a rados: backend whose own operations are never used. */
#include <stdio.h>

#include "backend/rados.h"
#include "catalog/store.h"

int sbckpt_pool_open(const char *location, const sbckpt_store_options *options, sbckpt_pool **pool,
                     sbckpt_error *error)
{
    if (!location || !sb_has_prefix(location, "rados:"))
        return sb_fail(error, -EINVAL, "a pool is named rados:POOL[/NAMESPACE]");
    sb_backend *backend;
    SB_TRY(sb_store_connect(location, options, &backend, error));
    sb_rados *rados = (sb_rados *)backend;
    char seconds[32];
    snprintf(seconds, sizeof(seconds), "%" PRIu64, (rados->timeout_ns - 1) / SB_SECOND + 1);
    rados_conf_set(rados->cluster, "rados_osd_op_timeout", seconds);
    rados_conf_set(rados->cluster, "rados_mon_op_timeout", seconds);
    *pool = (sbckpt_pool *)rados;
    return 0;
}

void sbckpt_pool_close(sbckpt_pool *pool)
{
    sb_backend_close((sb_backend *)pool);
}

void *sbckpt_pool_get_ioctx(const sbckpt_pool *pool)
{
    return ((const sb_rados *)pool)->io[SB_AREA_CATALOG];
}
