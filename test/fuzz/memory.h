/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A store in memory, whose whole content is one fuzzer input: items of the form
 * "TABLE\0KEY\0VALUE", with a marker between them. A blob is an item of the table
 * "". Every table exists, and has the record of the store unless an item replaces it.
 */
#ifndef FUZZ_MEMORY_H
#define FUZZ_MEMORY_H

#include "catalog/store.h"

#define MEMORY_STORE_ID 1

/* Items that no real backend could return are left out. */
int memory_load(sb_bytes input, sbckpt_store **store, sbckpt_error *error);
void memory_save(sb_backend *backend, sb_buffer *input);

/* An empty value removes a key. */
void memory_set(sb_backend *backend, const char *table, const char *key, sb_bytes value);

#endif
