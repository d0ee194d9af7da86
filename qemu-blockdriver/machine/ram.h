/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The guest's RAM blocks, as libsbckpt sees them, and the process's pager. */
#ifndef SBCKPT_MACHINE_RAM_H
#define SBCKPT_MACHINE_RAM_H

#include "sbckpt/stores.h"

/* Made by the first call, which needs the BQL and a machine that is built. */
sbckpt_pager *sbqemu_ram_pager(sbckpt_error *error);

/* NULL if no pager was needed so far.  From any thread. */
sbckpt_pager *sbqemu_ram_pager_peek(void);

/* The rest need the BQL. */

/* Every RAMBlock that is part of the guest's state. */
GPtrArray *sbqemu_ram_blocks(void);
sbckpt_ram_block sbqemu_ram_describe(RAMBlock *block);

/* The same, each kept mapped until the array is freed. */
GPtrArray *sbqemu_ram_blocks_hold(void);

/* Gives all blocks the size and contents that they have in @checkpoint. */
int sbqemu_ram_restore(sbckpt_snapshot *checkpoint, sbckpt_load load,
                       sbckpt_error *error);

/* The size that @block has in @checkpoint, if it can take it; else its own. */
uint64_t sbqemu_ram_size_in(RAMBlock *block, sbckpt_snapshot *checkpoint);

/* Gives a block that was mapped anew the advice that QEMU had given it. */
void sbqemu_ram_advise(RAMBlock *block);

/* Drops what QEMU has derived from pages that a rewind has changed. */
void sbqemu_ram_invalidate(RAMBlock *block, uint64_t offset, uint64_t length);

/* Whether the kernel may touch any of the guest's RAM at any time. */
bool sbqemu_ram_is_used_by_kernel(void);

/* The store of the checkpoint that the guest was restored from, or NULL. */
sbckpt_store *sbqemu_ram_store(void);

/* All zeros if there is no pager. */
sbckpt_pager_status sbqemu_ram_status(void);

/* Whether touching RAM could still mean a wait for the store. */
bool sbqemu_ram_is_partial(void);

/*
 * From now on, a fault that waits for the store for @patience_ns ends the
 * process with @status.  QEMU cannot shut down while a thread is in one.
 */
void sbqemu_ram_exit_if_stuck(int64_t patience_ns, int status);

#endif
