/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The monitor's commands that report on the producer and the restore.  They run
 * in the main thread with the BQL held.
 */
#include "qemu/osdep.h"
#include "block/block.h"
#include "monitor/monitor.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-sbckpt.h"
#include "qemu/cutils.h"
#include "qemu/module.h"
#include "qemu/timer.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/ram.h"
#include "system/runstate.h"

static SbckptCaptureInfo *capture_info(const sbckpt_producer_status *status)
{
    SbckptCaptureInfo *info = g_new(SbckptCaptureInfo, 1);

    *info = (SbckptCaptureInfo) {
        .id = g_strdup(status->last_id),
        .pause_ns = status->pause_ns,
        .rounds = status->rounds,
        .dirty_pages = status->dirty_pages,
        .precopied_pages = status->precopied_pages,
        .paused_pages = status->paused_pages,
        .protected_pages = status->protected_pages,
        .cow_pages = status->cow_pages,
        .spilled_pages = status->spilled_pages,
    };
    return info;
}

static SbckptProducerInfo *producer_info(SbckptProducer *producer)
{
    sbckpt_producer_status status = SBCKPT_INIT(sbckpt_producer_status);
    SbckptProducerInfo *info;

    if (!producer || !producer->handle) {
        return NULL;
    }
    sbckpt_producer_get_status(producer->handle, &status);
    info = g_new(SbckptProducerInfo, 1);
    *info = (SbckptProducerInfo) {
        .series = g_strdup(producer->options->series),
        .store = g_strdup(sbckpt_store_get_info(producer->store)->location),
        .interval_ns = status.interval_ns,
        .achieved_interval_ns = status.achieved_interval_ns,
        .throttled = status.throttled,
        .copy_on_write = status.copy_on_write,
        .captured = status.captured,
        .stable = status.stable,
        .failed = status.failed,
        .max_pause_ns = status.max_pause_ns,
        .backlog = status.backlog,
        .backlog_bytes = status.backlog_bytes,
        .backlog_spilled_bytes = status.backlog_spilled_bytes,
        .last_stable_id = *status.last_stable_id ?
                          g_strdup(status.last_stable_id) : NULL,
        .last = *status.last_id ? capture_info(&status) : NULL,
    };
    return info;
}

static SbckptRestoreInfo *restore_info(void)
{
    sbckpt_pager_status status = sbqemu_ram_status();
    SbckptRestoreInfo *info;

    if (!status.origin) {
        return NULL;
    }
    info = g_new(SbckptRestoreInfo, 1);
    *info = (SbckptRestoreInfo) {
        .id = g_strdup(status.origin),
        .load = qapi_enum_parse(&SbckptLoad_lookup,
                                sbckpt_load_name(status.load), 0, &error_abort),
        .user_mode = status.user_mode,
        .total_pages = status.total_pages,
        .loaded_pages = status.loaded_pages,
        .hinted_pages = status.prefetched_pages,
        .shared_pages = status.shared_pages,
        .absent_pages = status.absent_pages,
        .faults = status.faults,
        .store_faults = status.store_faults,
        .store_wait_ns = status.store_wait_ns,
        .guest_time_ns = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL),
    };
    return info;
}

SbckptInfo *qmp_query_sbckpt(Error **errp)
{
    SbckptInfo *info = g_new(SbckptInfo, 1);

    info->producer = producer_info(sbqemu_producer_current());
    info->restore = restore_info();
    return info;
}

static double to_ms(uint64_t ns)
{
    return (double)ns / SCALE_MS;
}

static void producer_print(Monitor *mon, const SbckptProducerInfo *info)
{
    g_autofree char *backlog = size_to_str(info->backlog_bytes);
    const SbckptCaptureInfo *last = info->last;

    monitor_printf(mon, "Producer: series %s in %s\n", info->series,
                   info->store);
    if (info->interval_ns) {
        monitor_printf(mon, "  interval: %.0f ms, achieved %.0f ms%s\n",
                       to_ms(info->interval_ns),
                       to_ms(info->achieved_interval_ns),
                       info->throttled ? " (the store is behind)" : "");
    }
    monitor_printf(mon, "  snapshots: %" PRIu64 " captured, %" PRIu64
                   " stable, %" PRIu64 " failed\n",
                   info->captured, info->stable, info->failed);
    monitor_printf(mon, "  backlog: %" PRIu64 " snapshots, %s\n",
                   info->backlog, backlog);
    monitor_printf(mon, "  last stable: %s\n", info->last_stable_id ?: "none");
    if (last) {
        monitor_printf(mon, "  last captured: %s\n", last->id);
        monitor_printf(mon, "  pause: %.2f ms, longest %.2f ms\n",
                       to_ms(last->pause_ns), to_ms(info->max_pause_ns));
        monitor_printf(mon, "  dirty pages: %" PRIu64 "; %" PRIu64
                       " copied ahead, %" PRIu64 " in the pause, %" PRIu64
                       " protected\n", last->dirty_pages, last->precopied_pages,
                       last->paused_pages, last->protected_pages);
    }
}

static void restore_print(Monitor *mon, const SbckptRestoreInfo *info)
{
    monitor_printf(mon, "Restored from %s, load=%s\n", info->id,
                   SbckptLoad_str(info->load));
    monitor_printf(mon, "  pages: %" PRIu64 " of %" PRIu64 " loaded, %" PRIu64
                   " of them by hints\n",
                   info->loaded_pages, info->total_pages, info->hinted_pages);
    monitor_printf(mon, "  faults: %" PRIu64 "; %" PRIu64
                   " waited for the store, %.1f ms in all\n",
                   info->faults, info->store_faults,
                   to_ms(info->store_wait_ns));
}

static void hmp_info_sbckpt(Monitor *mon, const QDict *qdict)
{
    g_autoptr(SbckptInfo) info = qmp_query_sbckpt(NULL);

    if (info->producer) {
        producer_print(mon, info->producer);
    } else {
        monitor_printf(mon, "No producer\n");
    }
    if (info->restore) {
        restore_print(mon, info->restore);
    }
}

void qmp_x_sbckpt_dump(const char *dir, Error **errp)
{
    if (runstate_is_running()) {
        error_setg(errp, "the guest must be stopped");
        return;
    }
    bdrv_drain_all();
    sbqemu_dump(dir, errp);
}

static void query_register(void)
{
    monitor_register_hmp("sbckpt", true, hmp_info_sbckpt);
}

type_init(query_register);
