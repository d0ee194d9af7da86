/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Harming a store behind the library's back, and asking verify about it. */
#ifndef TEST_HARM_H
#define TEST_HARM_H

#include "support/stores.h"

/* Where a page of TEST_VOLUME is, its tree's root, and the manifest. */
sb_ref ref_of_page(sbckpt_store *store, const char *id, uint64_t page);
sb_ref ref_of_root(sbckpt_store *store, const char *id);
sb_ref ref_of_manifest(sbckpt_store *store, const char *id);

/* The buffer is the caller's to free. */
sb_buffer pack_get(sbckpt_store *store, sb_ref pack);
void pack_put(sbckpt_store *store, sb_ref pack, sb_bytes data);
void pack_remove(sbckpt_store *store, sb_ref pack);
/* Flips a bit in the frame that holds a record. A second call mends it. */
void frame_flip(sbckpt_store *store, sb_ref ref);

/* An empty value removes the key. */
void value_put(sbckpt_store *store, const char *table, const char *key, sb_bytes value);
void key_put(sbckpt_store *store, const char *table, const char *key, const char *text);

typedef struct verdict {
    int code;
    char problems[1024]; /* "missing OBJECT;" for each */
    char affected[1024]; /* "ID VOLUME...;" for each, with "?" after the id if it is unreachable */
    sbckpt_verify_totals totals;
} verdict;

verdict verify(sbckpt_store *store, const char *id_or_series, bool deep);

#endif
