/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Reads QEMU's log of dirty pages in the place of migration.  While a migration
 * runs the log is lent to it, and reads as empty; afterwards every page counts
 * as dirty.  The state below is under the BQL.
 */
#include "qemu/osdep.h"
#include "exec/memory.h"
#include "exec/ram_addr.h"
#include "hw/core/cpu.h"
#include "migration/migration.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/main-loop.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/ram.h"
#include "system/hostmem.h"
#include "system/replay.h"
#include "system/reset.h"

#define WORD_PAGES 64
#define CHUNK_WORDS (DIRTY_MEMORY_BLOCK_SIZE / WORD_PAGES)
/* So many words at once are tested for zero with vector instructions. */
#define STRIDE_WORDS 128

static bool is_started, is_borrowed, was_lent;
static bool tlbs_are_stale;

/*
 * A replay has two readers, since it can be rewound.  For each RAMBlock, these
 * hold the bits that the other one has taken.
 */
static GHashTable *missed_by_borrower, *missed_by_rewinder;

/* A reset refills ROMs through plain pointers, unless it is a rewind's. */
static void machine_reset(void *opaque)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();

    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        if (!object_dynamic_cast(block->mr->owner, TYPE_MEMORY_BACKEND)) {
            cpu_physical_memory_set_dirty_range(block->offset,
                                                block->used_length,
                                                1 << DIRTY_MEMORY_MIGRATION);
        }
    }
}

void sbqemu_log_lend(void)
{
    was_lent = is_started;
}

/* A migration stops the log in its last step, as it joins its thread. */
bool sbqemu_log_is_lent(void)
{
    return migrate_get_current()->migration_thread_running;
}

static bool log_reclaim(Error **errp)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();

    if (!memory_global_dirty_log_start(GLOBAL_DIRTY_MIGRATION, errp)) {
        return false;
    }
    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        sbqemu_log_mark(block, 0, block->used_length);
    }
    was_lent = false;
    return true;
}

bool sbqemu_log_start(Error **errp)
{
    if (is_borrowed) {
        error_setg(errp, "a guest that repeats an interval takes no snapshots, "
                   "and loads none");
        return false;
    }
    if (sbqemu_log_is_lent()) {
        error_setg(errp, "a migration is in progress");
        return false;
    }
    if (is_started) {
        return !was_lent || log_reclaim(errp);
    }
    if (TARGET_PAGE_SIZE != SBCKPT_PAGE_BYTES || BITS_PER_LONG != WORD_PAGES) {
        error_setg(errp, "sbckpt needs 4 KiB guest pages and a 64-bit host");
        return false;
    }
    if (!memory_global_dirty_log_start(GLOBAL_DIRTY_MIGRATION, errp)) {
        return false;
    }
    qemu_register_reset_nosnapshotload(machine_reset, NULL);
    is_started = true;
    return true;
}

bool sbqemu_log_borrow(Error **errp)
{
    if (is_borrowed) {
        return true;
    }
    if (replay_mode == REPLAY_MODE_PLAY) {
        missed_by_borrower = g_hash_table_new(NULL, NULL);
        missed_by_rewinder = g_hash_table_new(NULL, NULL);
    }
    is_borrowed = sbqemu_log_start(errp);
    return is_borrowed;
}

void sbqemu_log_stop(void)
{
    if (is_started && !is_borrowed) {
        qemu_unregister_reset(machine_reset, NULL);
        if (!sbqemu_log_is_lent() &&
            (global_dirty_tracking & GLOBAL_DIRTY_MIGRATION)) {
            memory_global_dirty_log_stop(GLOBAL_DIRTY_MIGRATION);
        }
        sbckpt_pager_forget_writes(sbqemu_ram_pager_peek());
        is_started = was_lent = false;
    }
}

/*
 * The BQL also stands in for RCU, with which the library's threads are not
 * registered: nothing that RCU guards is freed while it is held.
 */
static void log_lock(bool paused)
{
    if (!paused) {
        replay_mutex_lock();
        bql_lock();
    }
}

static void log_unlock(bool paused)
{
    if (!paused) {
        bql_unlock();
        replay_mutex_unlock();
    }
}

void sbqemu_log_sync(bool paused)
{
    log_lock(paused);
    if (!was_lent) {
        memory_global_dirty_log_sync(paused);
    }
    log_unlock(paused);
}

static bool words_take(unsigned long *log, uint64_t *bits, size_t count)
{
    bool found = false;

    if (buffer_is_zero(log, count * sizeof(*log))) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (qatomic_read(&log[i])) {
            bits[i] |= qatomic_xchg(&log[i], 0);
            found = true;
        }
    }
    return found;
}

/* Blocks start on a word of the log, so the last word is theirs alone. */
static bool range_take(uint64_t first_word, uint64_t pages, uint64_t *bits)
{
    unsigned long *const *chunks =
        ram_list.dirty_memory[DIRTY_MEMORY_MIGRATION]->blocks;
    uint64_t words = DIV_ROUND_UP(pages, WORD_PAGES);
    uint64_t last = bits[words - 1];
    bool found = false;

    for (uint64_t done = 0, count; done < words; done += count) {
        uint64_t chunk = (first_word + done) / CHUNK_WORDS;
        uint64_t start = (first_word + done) % CHUNK_WORDS;

        count = MIN(MIN(words - done, CHUNK_WORDS - start), STRIDE_WORDS);
        found |= words_take(chunks[chunk] + start, bits + done, count);
    }
    bits[words - 1] &= last | BITMAP_LAST_WORD_MASK(pages);
    return found;
}

static void block_read(RAMBlock *block, uint64_t first_page, uint64_t count,
                       uint64_t *bits, bool paused)
{
    uint64_t log_page = block->offset / SBCKPT_PAGE_BYTES + first_page;

    assert(log_page % WORD_PAGES == 0);
    if (count && !was_lent && range_take(log_page / WORD_PAGES, count, bits)) {
        /*
         * KVM reports a page as dirty until it is told of the reading, and then
         * protects it.  That takes a call for each GiB, so a pause leaves its
         * few pages to be reported once more.
         */
        if (!paused) {
            memory_region_clear_dirty_bitmap(block->mr,
                                             first_page * SBCKPT_PAGE_BYTES,
                                             count * SBCKPT_PAGE_BYTES);
        }
        tlbs_are_stale = true;
    }
}

static uint64_t *bitmap_for(RAMBlock *block)
{
    return g_new0(uint64_t,
                  block->max_length / SBCKPT_PAGE_BYTES / WORD_PAGES + 1);
}

static uint64_t *missed_find(GHashTable *missed, RAMBlock *block)
{
    if (!g_hash_table_contains(missed, block)) {
        g_hash_table_insert(missed, block, bitmap_for(block));
    }
    return g_hash_table_lookup(missed, block);
}

static void block_read_as(GHashTable *own, GHashTable *other, RAMBlock *block,
                          uint64_t first_page, uint64_t count, uint64_t *bits,
                          bool paused)
{
    uint64_t words = DIV_ROUND_UP(count, WORD_PAGES), *ours, *theirs;
    g_autofree uint64_t *fresh = NULL;

    if (!own) {
        block_read(block, first_page, count, bits, paused);
        return;
    }
    fresh = g_new0(uint64_t, words);
    ours = missed_find(own, block) + first_page / WORD_PAGES;
    theirs = missed_find(other, block) + first_page / WORD_PAGES;
    block_read(block, first_page, count, fresh, paused);
    for (uint64_t i = 0; i < words; i++) {
        bits[i] |= fresh[i] | ours[i];
        theirs[i] |= fresh[i];
        ours[i] = 0;
    }
    if (count) {
        bits[words - 1] &= BITMAP_LAST_WORD_MASK(count);
    }
}

void sbqemu_log_read(RAMBlock *block, uint64_t first_page, uint64_t count,
                     uint64_t *bits, bool paused)
{
    log_lock(paused);
    block_read_as(missed_by_rewinder, missed_by_borrower, block, first_page,
                  count, bits, paused);
    log_unlock(paused);
}

static void tlb_rearm(CPUState *cpu, run_on_cpu_data unused)
{
    if (tcg_enabled()) {
        tlb_reset_dirty(cpu, 0, RAM_ADDR_MAX);
    }
}

/*
 * TCG stops logging a page once its TLB entry says that it is dirty.  Migration
 * resets the entries from outside, which can miss one that a vCPU is filling at
 * that moment.  On the vCPU's own thread none can be missed, and every store
 * whose bit was taken has reached memory.  A vCPU that is paused, or kept out
 * by the replay mutex, is between instructions already.
 */
void sbqemu_log_done(bool paused)
{
    CPUState *cpu;

    if (!tcg_enabled() || !tlbs_are_stale) {
        return;
    }
    log_lock(paused);
    tlbs_are_stale = false;
    CPU_FOREACH(cpu) {
        if (paused || replay_mode != REPLAY_MODE_NONE) {
            tlb_rearm(cpu, RUN_ON_CPU_NULL);
        } else {
            run_on_cpu(cpu, tlb_rearm, RUN_ON_CPU_NULL);
        }
    }
    log_unlock(paused);
}

/* The caller holds locks, so this cannot wait for the vCPUs' own threads. */
void sbqemu_log_rearm(void)
{
    CPUState *cpu;

    CPU_FOREACH(cpu) {
        tlb_rearm(cpu, RUN_ON_CPU_NULL);
    }
}

uint64_t *sbqemu_log_take(RAMBlock *block)
{
    uint64_t pages = sbqemu_ram_describe(block).size_bytes / SBCKPT_PAGE_BYTES;
    uint64_t *bits = bitmap_for(block);

    sbqemu_log_sync(true);
    block_read_as(missed_by_borrower, missed_by_rewinder, block, 0, pages, bits,
                  true);
    sbqemu_log_done(true);
    return bits;
}

void sbqemu_log_mark(RAMBlock *block, uint64_t offset, uint64_t length)
{
    cpu_physical_memory_set_dirty_range(block->offset + offset, length,
                                        1 << DIRTY_MEMORY_MIGRATION |
                                        1 << DIRTY_MEMORY_VGA);
}
