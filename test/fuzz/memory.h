/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A backend in memory, whose whole content is one fuzzer input: items of the form
 * "TABLE\0KEY\0VALUE", with a marker between them. A blob is an item of the table
 * "". Every table exists, and blobs have no versions.
 */
#ifndef FUZZ_MEMORY_H
#define FUZZ_MEMORY_H

#include "backend/backend.h"

/* Items that no real backend could return are left out. */
sb_backend *memory_load(sb_bytes input);
void memory_save(sb_backend *backend, sb_buffer *input);

/* An empty value removes the item. */
void memory_set(sb_backend *backend, const char *table, const char *key, sb_bytes value);

#endif
