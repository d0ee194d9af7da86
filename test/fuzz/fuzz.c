/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

int LLVMFuzzerInitialize(const int *count, char ***arguments);

static const char *corpus;

/* Takes the place of the library's. */
XXH64_hash_t XXH3_64bits_withSeed(const void *data, size_t length, XXH64_hash_t seed)
{
    (void)data, (void)length, (void)seed;
    return 0;
}

void fuzz_must(int result, const sbckpt_error *error)
{
    if (result == 0)
        return;
    fprintf(stderr, "unexpected failure %d: %s\n", result, error ? error->message : "");
    abort();
}

void fuzz_seed(sb_bytes input)
{
    static unsigned count;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/seed-%u", corpus, count++);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(input.data, 1, input.length, file) != input.length || fclose(file) != 0) {
        perror(path);
        abort();
    }
}

/* A first argument that is a file is an input to run again, and gets no seeds. */
int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    struct stat status;
    setenv("SBCKPT_CACHE_SIZE", "0", true); /* one input must not see the packs of another */
    corpus = *count > 1 ? (*arguments)[1] : "-";
    if (*corpus != '-' &&
        (mkdir(corpus, 0777) == 0 || (stat(corpus, &status) == 0 && S_ISDIR(status.st_mode))))
        fuzz_make_seeds();
    return 0;
}
