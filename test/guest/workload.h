// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The test guest's program. Each workload checks its own data as it goes: on a wrong byte it
 * prints a line with "CORRUPT" and exits 1. Failures end the program, so nothing returns an error.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    PAGE_BYTES = 4096,
    PAGE_WORDS = PAGE_BYTES / 8,
    PAGES_PER_MIB = 256
};

/* Compresses /mnt/files into /mnt/result.z, and prints a checksum that depends on nothing else. */
void job_run(void);
void word_run(void);

/* Rewrites scattered pages of RAM and of /mnt/busy for ever. Either size may be 0. */
void busy_run(uint64_t ram_mib, uint64_t disk_mib, uint64_t rest_ms);

/* Exchanges TCP blocks and numbered datagrams with other guests for ever. It is 10.0.0.RANK+1. */
void ring_run(uint64_t rank, uint64_t count);

/* Keeps disks, CDs and screens (by their paths) and network cards at work for ever. */
void exercise_run(uint64_t rest_ms, size_t count, char **names);

/* Write and check seeded, incompressible data in a file or a block device. */
void pattern_fill(const char *path, uint64_t mib, uint64_t seed);
void pattern_verify(const char *path, uint64_t mib, uint64_t seed);

/* Fills `words` with pseudo-random data that the two seeds determine. */
void pattern_generate(uint64_t *words, size_t count, uint64_t seed, uint64_t subseed);

int file_open(const char *path, int flags);
void file_read(int fd, void *buffer, size_t length_bytes, uint64_t offset_bytes);
void file_write(int fd, const void *buffer, size_t length_bytes, uint64_t offset_bytes);
void file_sync(int fd);

/* Makes later reads come from the disk. */
void page_cache_drop(void);

/* Zeroed and page-aligned. */
void *memory_new(size_t length_bytes);
void memory_free(void *memory, size_t length_bytes);
