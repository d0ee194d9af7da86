/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Describes the guest's RAM blocks to libsbckpt, and owns the one pager, which
 * is made when first needed and lasts as long as the process.
 */
#include "qemu/osdep.h"
#include "exec/exec-all.h"
#include "exec/memory.h"
#include "exec/ram_addr.h"
#include "hw/boards.h"
#include "qapi/error.h"
#include "qemu/madvise.h"
#include "qemu/thread.h"
#include "qemu/timer.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/ram.h"
#include "system/hostmem.h"
#include "system/system.h"
#include "system/tcg.h"

#define WATCH_US 10000

static void *pager;     /* an sbckpt_pager; QEMU's atomics need a whole type */
static sbckpt_store *origin_store;
static bool kernel_uses_ram;
static bool is_exposed; /* another process may have the shared blocks */

/* Whoever needs the page may hold any lock, even stdio's. */
static void page_lost(void *opaque, const sbckpt_error *cause)
{
    g_autofree char *line =
        g_strdup_printf("%s: sbckpt: the guest cannot go on: %s\n",
                        g_get_prgname(), cause->message);

    if (qemu_write_full(STDERR_FILENO, line, strlen(line)) < 0) {
        /* The exit status still says it. */
    }
    _exit(sbckpt_exit_status(cause->code));
}

static void block_removed(RAMBlockNotifier *notifier, void *host, size_t size,
                          size_t max_size)
{
    sbckpt_pager_forget(pager, host);
}

sbckpt_pager *sbqemu_ram_pager(sbckpt_error *error)
{
    static RAMBlockNotifier notifier = { .ram_block_removed = block_removed };
    sbckpt_pager_options options =
        SBCKPT_INIT(sbckpt_pager_options,
                    .allow_user_mode = tcg_enabled() && !kernel_uses_ram,
                    .on_fatal = page_lost);
    sbckpt_pager *made;

    if (!pager && sbckpt_pager_new(&options, &made, error) == 0) {
        qatomic_store_release(&pager, made);
        ram_block_notifier_add(&notifier);
    }
    return pager;
}

sbckpt_pager *sbqemu_ram_pager_peek(void)
{
    return qatomic_load_acquire(&pager);
}

sbckpt_pager_status sbqemu_ram_status(void)
{
    sbckpt_pager_status status = SBCKPT_INIT(sbckpt_pager_status);

    if (pager) {
        sbckpt_pager_get_status(pager, &status);
    }
    return status;
}

bool sbqemu_ram_is_partial(void)
{
    return sbqemu_ram_status().absent_pages > 0;
}

typedef struct Watch {
    int64_t patience_ns;
    int status;
} Watch;

static void *watch_run(void *opaque)
{
    Watch *watch = opaque;
    int64_t free_ns = get_clock();

    while (get_clock() - free_ns < watch->patience_ns) {
        g_usleep(WATCH_US);
        if (!sbckpt_pager_is_waiting(pager)) {
            free_ns = get_clock();
        }
    }
    _exit(watch->status);
}

void sbqemu_ram_exit_if_stuck(int64_t patience_ns, int status)
{
    static Watch watch;
    QemuThread thread;

    if (sbqemu_ram_is_partial()) {
        watch = (Watch) { patience_ns, status };
        qemu_thread_create(&thread, "sbckpt-exit", watch_run, &watch,
                           QEMU_THREAD_DETACHED);
    }
}

GPtrArray *sbqemu_ram_blocks(void)
{
    GPtrArray *blocks = g_ptr_array_new();
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    RAMBLOCK_FOREACH(block) {
        if (qemu_ram_is_migratable(block)) {
            g_ptr_array_add(blocks, block);
        }
    }
    return blocks;
}

static void block_release(void *block)
{
    memory_region_unref(((RAMBlock *)block)->mr);
}

GPtrArray *sbqemu_ram_blocks_hold(void)
{
    GPtrArray *blocks = sbqemu_ram_blocks();

    for (unsigned i = 0; i < blocks->len; i++) {
        memory_region_ref(((RAMBlock *)blocks->pdata[i])->mr);
    }
    g_ptr_array_set_free_func(blocks, block_release);
    return blocks;
}

/* Flash is left out because its device hands it to system calls, unmapped. */
static bool block_is_pageable(RAMBlock *block)
{
    return block->guest_memfd < 0 && !(block->flags & RAM_PREALLOC) &&
           !block->mr->rom_device && !should_mlock(mlock_state) &&
           !ram_block_discard_is_disabled();
}

static bool block_is_anonymous(RAMBlock *block)
{
    return block->fd < 0 && !qemu_ram_is_shared(block) &&
           block_is_pageable(block);
}

static HostMemoryBackend *block_backend(RAMBlock *block)
{
    return (HostMemoryBackend *)object_dynamic_cast(block->mr->owner,
                                                    TYPE_MEMORY_BACKEND);
}

/* Whether no other process can find the block's file by itself. */
static bool file_is_hidden(RAMBlock *block)
{
    g_autofree char *path = NULL;
    struct stat file;

    if (fstat(block->fd, &file) < 0 || file.st_nlink > 0) {
        return false;
    }
    if (!qemu_ram_is_named_file(block)) {
        return true;
    }
    /* Any other path may lead to a descriptor of another process. */
    path = object_property_get_str(block->mr->owner, "mem-path", NULL);
    return path && g_file_test(path, G_FILE_TEST_IS_DIR);
}

/* Huge pages that were preallocated might not be had again once given back. */
static sbckpt_file_use block_file_use(RAMBlock *block)
{
    HostMemoryBackend *backend = block_backend(block);

    if (block->fd < 0 || !backend || !block_is_pageable(block) ||
        (is_exposed && qemu_ram_is_shared(block))) {
        return SBCKPT_FILE_WRITTEN_BY_OTHERS;
    }
    if (!file_is_hidden(block) ||
        (backend->prealloc && block->page_size > SBCKPT_PAGE_BYTES)) {
        return SBCKPT_FILE_READ_BY_OTHERS;
    }
    return SBCKPT_FILE_OWN;
}

/* Whoever forbids merging wants pages that no other guest has. */
static bool block_is_shareable(RAMBlock *block)
{
    HostMemoryBackend *backend = block_backend(block);

    return backend && backend->merge &&
           backend->policy == HOST_MEM_POLICY_DEFAULT;
}

void sbqemu_ram_advise(RAMBlock *block)
{
    HostMemoryBackend *backend = block_backend(block);

    qemu_madvise(block->host, block->max_length, QEMU_MADV_DONTFORK);
    if (backend ? !backend->dump : !machine_dump_guest_core(current_machine)) {
        qemu_madvise(block->host, block->max_length, QEMU_MADV_DONTDUMP);
    }
    if (backend && backend->merge) {
        qemu_madvise(block->host, block->max_length, QEMU_MADV_MERGEABLE);
    }
}

void sbqemu_ram_invalidate(RAMBlock *block, uint64_t offset, uint64_t length)
{
    ram_addr_t start = block->offset + offset;

    if (tcg_enabled() &&
        !cpu_physical_memory_all_dirty(start, length, DIRTY_MEMORY_CODE)) {
        tb_invalidate_phys_range(start, start + length - 1);
    }
    cpu_physical_memory_set_dirty_range(start, length, 1 << DIRTY_MEMORY_VGA);
}

sbckpt_ram_block sbqemu_ram_describe(RAMBlock *block)
{
    return SBCKPT_INIT(sbckpt_ram_block,
                       .name = block->idstr,
                       .address = block->host,
                       .size_bytes = block->used_length,
                       .anonymous = block_is_anonymous(block),
                       .has_file = block->fd >= 0,
                       .fd = block->fd,
                       .file_offset_bytes = block->fd_offset,
                       .shareable = block_is_shareable(block),
                       .file_use = block_file_use(block));
}

/* Any other difference is for the pager to name. */
uint64_t sbqemu_ram_size_in(RAMBlock *block, sbckpt_snapshot *checkpoint)
{
    g_autofree char *name = g_strconcat("ram/", block->idstr, NULL);
    const sbckpt_volume *volume;
    uint64_t size;

    if (!(block->flags & RAM_RESIZEABLE) ||
        sbckpt_snapshot_find_volume(checkpoint, name, &volume, NULL) < 0) {
        return block->used_length;
    }
    size = sbckpt_volume_size(volume);
    return size && size <= block->max_length && size % SBCKPT_PAGE_BYTES == 0 ?
           size : block->used_length;
}

int sbqemu_ram_restore(sbckpt_snapshot *checkpoint, sbckpt_load load,
                       sbckpt_error *error)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    g_autofree sbckpt_ram_block *described =
        g_new(sbckpt_ram_block, blocks->len);

    if (!sbqemu_ram_pager(error)) {
        return error->code;
    }
    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];
        uint64_t size = sbqemu_ram_size_in(block, checkpoint);

        if (size != block->used_length) {
            qemu_ram_resize(block, size, &error_abort);
        }
        described[i] = sbqemu_ram_describe(block);
    }
    if (sbckpt_pager_restore(pager, checkpoint, described, blocks->len, load,
                             error) < 0) {
        return error->code;
    }
    origin_store = sbckpt_snapshot_get_store(checkpoint);
    for (unsigned i = 0; i < blocks->len; i++) {
        if (described[i].shareable) {
            sbqemu_ram_advise(blocks->pdata[i]);
        }
    }
    return 0;
}

sbckpt_store *sbqemu_ram_store(void)
{
    return origin_store;
}

bool sbqemu_ram_is_used_by_kernel(void)
{
    return kernel_uses_ram;
}

void sbqemu_ram_will_discard(RAMBlock *block, uint64_t offset, size_t length)
{
    sbckpt_pager_discard_begin(sbqemu_ram_pager_peek(), block->host + offset,
                               length);
}

void sbqemu_ram_discarded(RAMBlock *block, uint64_t offset, size_t length)
{
    sbckpt_pager_discard_end(sbqemu_ram_pager_peek(), block->host + offset,
                             length);
}

void sbqemu_ram_written(void *host, size_t length)
{
    ram_addr_t offset;
    MemoryRegion *mr = host ? memory_region_from_host(host, &offset) : NULL;

    if (mr) {
        memory_region_set_dirty(mr, offset, length);
    }
}

void sbqemu_ram_map(void *host, size_t length)
{
    sbckpt_pager_touch(sbqemu_ram_pager_peek(), host, length);
}

void sbqemu_ram_map_all(void)
{
    g_autoptr(GPtrArray) blocks = NULL;

    if (kernel_uses_ram) {
        return;
    }
    kernel_uses_ram = true;
    if (!sbqemu_ram_status().user_mode) {
        return;
    }

    /* A page that a balloon gave back would be absent again. */
    ram_block_discard_disable(true);
    blocks = sbqemu_ram_blocks();
    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        sbckpt_pager_prefetch(pager, block->host, block->used_length);
        sbckpt_pager_touch(pager, block->host, block->used_length);
    }
}

void sbqemu_ram_expose(void)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();

    is_exposed = true;
    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        if (qemu_ram_is_shared(block)) {
            sbckpt_pager_expose(pager, block->host);
        }
    }
}
