// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The checksum is taken twice: in memory as the archive is made, and again from the disk at the
 * end. So it vouches for the guest's RAM and for its disk.
 */
#include "workload.h"

#include <err.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zlib.h>

enum {
    PROGRESS_STEP_PERCENT = 5
};

struct job {
    int archive_fd;
    uint64_t archive_bytes;
    uint64_t total_bytes;
    uint64_t done_bytes;
    uint64_t reported_percent;
    XXH64_state_t *checksum;
};

typedef void file_visitor(struct job *job, const char *path, size_t length_bytes);

static int entry_compare(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void files_visit(struct job *job, file_visitor *visit)
{
    char *roots[] = {"/mnt/files", NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR, entry_compare);

    if (!walk) {
        err(1, "%s", roots[0]);
    }
    for (const FTSENT *entry = fts_read(walk); entry; entry = fts_read(walk)) {
        if (entry->fts_errno != 0) {
            errx(1, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
        }
        if (entry->fts_info == FTS_F && entry->fts_statp->st_size > 0) {
            visit(job, entry->fts_path, (size_t)entry->fts_statp->st_size);
        }
    }
    fts_close(walk);
}

static void file_count(struct job *job, const char *path, size_t length_bytes)
{
    (void)path;
    job->total_bytes += length_bytes;
}

static void progress_add(struct job *job, size_t length_bytes)
{
    job->done_bytes += length_bytes;
    while (job->done_bytes * 100 >=
           job->total_bytes * (job->reported_percent + PROGRESS_STEP_PERCENT)) {
        job->reported_percent += PROGRESS_STEP_PERCENT;
        file_sync(job->archive_fd);
        printf("job: %" PRIu64 "%%\n", job->reported_percent);
    }
}

static void file_compress(struct job *job, const char *path, size_t length_bytes)
{
    size_t buffer_bytes = length_bytes + compressBound(length_bytes);
    uLongf packed_bytes = buffer_bytes - length_bytes;
    uint8_t *plain = memory_new(buffer_bytes);
    uint8_t *packed = plain + length_bytes;
    int fd = file_open(path, O_RDONLY);

    file_read(fd, plain, length_bytes, 0);
    close(fd);
    if (compress2(packed, &packed_bytes, plain, length_bytes, Z_DEFAULT_COMPRESSION) != Z_OK) {
        errx(1, "cannot compress %s", path);
    }
    file_write(job->archive_fd, packed, packed_bytes, job->archive_bytes);
    job->archive_bytes += packed_bytes;
    XXH64_update(job->checksum, packed, packed_bytes);
    memory_free(plain, buffer_bytes);
    progress_add(job, length_bytes);
}

static uint64_t archive_checksum(const struct job *job)
{
    void *archive = memory_new(job->archive_bytes);

    page_cache_drop();
    file_read(job->archive_fd, archive, job->archive_bytes, 0);
    uint64_t checksum = XXH64(archive, job->archive_bytes, 0);
    memory_free(archive, job->archive_bytes);
    return checksum;
}

static void checksum_report(uint64_t checksum)
{
    int fd = file_open("/mnt/checksum", O_WRONLY | O_CREAT | O_TRUNC);

    dprintf(fd, "%016" PRIx64 "\n", checksum);
    file_sync(fd);
    close(fd);
    printf("job: checksum %016" PRIx64 "\n", checksum);
}

void job_run(void)
{
    struct job job = {
        .archive_fd = file_open("/mnt/result.z", O_RDWR | O_CREAT | O_TRUNC),
        .checksum = XXH64_createState(),
    };

    if (XXH64_reset(job.checksum, 0) != XXH_OK) {
        errx(1, "out of memory");
    }
    files_visit(&job, file_count);
    printf("job: compressing %" PRIu64 " MiB\n", job.total_bytes >> 20);
    files_visit(&job, file_compress);

    uint64_t checksum = XXH64_digest(job.checksum);
    if (archive_checksum(&job) != checksum) {
        errx(1, "CORRUPT: the archive on disk is not the one that was written");
    }
    checksum_report(checksum);
    XXH64_freeState(job.checksum);
    close(job.archive_fd);
}
