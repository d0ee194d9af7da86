/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Disks beside plain arrays that say what they should hold. */
#ifndef TEST_DISKS_H
#define TEST_DISKS_H

#include "support/faults.h"
#include "support/test.h"
#include "util/thread.h"

#define MODEL_BYTES_MAX (3 * SB_MIB)

/* Bytes past its size are zeros. */
typedef struct disk_model {
    uint64_t size_bytes;
    uint8_t bytes[MODEL_BYTES_MAX];
} disk_model;

/* A store whose series "base" has one image, of "disk/a" and "disk/b". */
typedef struct disk_rig {
    const char *location;
    sbckpt_store *store;
    faults *faults;
    disk_model a, b;
    uint64_t seed;
} disk_rig;

/* For cmocka: the test's state is its rig. */
int disk_rig_setup(void **state);
int disk_rig_teardown(void **state);
#define DISK_TEST_ON(test, backend)                                                                \
    ((struct CMUnitTest){#test " on " backend, test, disk_rig_setup, disk_rig_teardown, backend})
#define DISK_TEST(test) DISK_TEST_ON(test, "dir")
#define DISK_TEST_ON_BOTH(test) DISK_TEST_ON(test, "dir"), DISK_TEST_ON(test, "rados")

sbckpt_disk *disk_open(const disk_rig *rig, const char *image, const char *volume);

/* These wait, and report to test_error. */
int disk_read(sbckpt_disk *disk, uint64_t offset, void *data, size_t length);
int disk_write(sbckpt_disk *disk, uint64_t offset, const void *data, size_t length);
int disk_flush(sbckpt_disk *disk);

/* Some data and some holes, and a size that ends inside a page. */
void model_fill(disk_model *model, uint64_t seed);

/* One random write, zeroing, discard or resize. Given no disk, it changes just the model. */
void model_step(disk_model *model, sbckpt_disk *disk, uint64_t *seed);
void model_write(disk_model *model, sbckpt_disk *disk, uint64_t offset, size_t length,
                 uint64_t *seed);

void assert_disk_equal(sbckpt_disk *disk, const disk_model *model);
void assert_volume_equal(const disk_rig *rig, const char *id, const char *volume,
                         const disk_model *model);
void assert_latest(const disk_rig *rig, const char *series, uint64_t number, bool has_journal);

/* Counts the completions of requests that were given completion_note(). */
typedef struct completion {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned count, failures;
} completion;

#define COMPLETION_INIT ((completion){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0})

void completion_note(void *opaque, int result);
void completion_wait(completion *done, unsigned count);

#endif
