// SPDX-License-Identifier: LGPL-2.1-or-later
#include "workload.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    CHUNK_BYTES = 1 << 20,
    CHUNK_WORDS = CHUNK_BYTES / 8
};

static uint64_t expected[CHUNK_WORDS];
static uint64_t found[CHUNK_WORDS];

void pattern_generate(uint64_t *words, size_t count, uint64_t seed, uint64_t subseed)
{
    uint64_t state = XXH64(&subseed, sizeof(subseed), seed) | 1;

    for (size_t i = 0; i < count; i++) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        words[i] = state;
    }
}

void pattern_fill(const char *path, uint64_t mib, uint64_t seed)
{
    int fd = file_open(path, O_WRONLY | O_CREAT);

    for (uint64_t chunk = 0; chunk < mib; chunk++) {
        pattern_generate(expected, CHUNK_WORDS, seed, chunk);
        file_write(fd, expected, CHUNK_BYTES, chunk * CHUNK_BYTES);
    }
    file_sync(fd);
    close(fd);
    printf("fill: ok\n");
}

void pattern_verify(const char *path, uint64_t mib, uint64_t seed)
{
    int fd = file_open(path, O_RDONLY);

    page_cache_drop();
    for (uint64_t chunk = 0; chunk < mib; chunk++) {
        pattern_generate(expected, CHUNK_WORDS, seed, chunk);
        file_read(fd, found, CHUNK_BYTES, chunk * CHUNK_BYTES);
        if (memcmp(found, expected, CHUNK_BYTES) != 0) {
            errx(1, "CORRUPT: MiB %" PRIu64 " of %s", chunk, path);
        }
    }
    close(fd);
    printf("verify: ok\n");
}
