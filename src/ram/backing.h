/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding the pages of a block that nothing backs. They are zeros, and to read one
 * through a mapping of a file would give it memory for good.
 *
 * A page is *untouched* if this process has it neither mapped nor swapped, and the
 * block either has no file or has zeros there in its file. That holds for shared and
 * for private mappings, and whoever filled the file. A page that is written during
 * the search may count as untouched, so the caller needs a dirty log or a still guest.
 *
 * Any thread may call these.
 */
#ifndef SB_RAM_BACKING_H
#define SB_RAM_BACKING_H

#include "ram/bitmap.h"

typedef enum sb_backing_kind {
    SB_BACKING_UNKNOWN,   /* so no page is known to be untouched */
    SB_BACKING_ANONYMOUS, /* and private */
    SB_BACKING_SPARSE,    /* a file whose holes lseek() tells */
    SB_BACKING_FILE,      /* any other, which has to be read */
} sb_backing_kind;

typedef struct sb_backing {
    sb_backing_kind kind;
    const uint8_t *address;
    int fd; /* the block's, if it has a file */
    uint64_t offset_bytes;

    /* What userfaultfd can do with it, and is allowed to. */
    bool can_protect, can_drop;
    bool is_huge; /* its pages are chunks, which come and go whole */
} sb_backing;

/* `block` is the program's own struct, which may be of an older or a newer version. */
sb_backing sb_backing_of(const sbckpt_ram_block *block);

static inline bool sb_backing_is_file(const sb_backing *backing)
{
    return backing->kind == SB_BACKING_SPARSE || backing->kind == SB_BACKING_FILE;
}

/* Gives pages back to the kernel, so that the next use finds them missing. False sets errno. */
bool sb_backing_drop(const sb_backing *backing, uint64_t first_page, uint64_t count);

/* Returns the `pagemap_fd` for sb_backing_find_untouched(), or -1. The caller closes it. */
int sb_pagemap_open(void);

/*
 * Finds those of `pages` that are untouched. Returns false, with none, if there is no
 * telling. Otherwise the rest of an anonymous block's are mapped or swapped.
 */
bool sb_backing_find_untouched(const sb_backing *backing, int pagemap_fd, uint64_t chunk,
                               const sb_pageset *pages, sb_pageset *untouched);

/* Of `pages` of a private mapping of a file: those that surely are its own, and surely not. */
void sb_pagemap_classify(int pagemap_fd, const uint8_t *address, uint64_t chunk,
                         const sb_pageset *pages, sb_pageset *written, sb_pageset *unwritten);

#endif
