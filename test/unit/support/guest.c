/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The store, RAM and vCPUs of the test machine. */
#include "support/guest.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "catalog/store.h"

#define HUGE_BYTES (2 * SB_MIB)

/* Capture reads RAM while the guest writes it, by design. */
#define UNWATCHED __attribute__((no_sanitize("thread", "address"), noinline))

static void note_warning(void *opaque, const char *message)
{
    guest_store *home = opaque;
    SB_LOCKED(&home->lock);
    snprintf(home->warning, sizeof(home->warning), "%s", message);
}

guest_store *guest_store_open(const guest_store *same_as)
{
    guest_store *home = malloc(sizeof(*home));
    *home = (guest_store){.location = same_as ? same_as->location : test_location("dir"),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    setenv("SBCKPT_SPILL", test_folder(), 1);
    setenv("SBCKPT_HINTS", "off", 1); /* tests count the pages that are loaded */
    setenv("SBCKPT_CACHE", test_folder(), 1);
    sbckpt_store_options options =
        SBCKPT_INIT(sbckpt_store_options, .on_warning = note_warning, .opaque = home);
    assert_ok(sbckpt_store_init(home->location, &options, NULL, &home->store, &test_error));
    home->faults = faults_attach(home->store->backend);
    return home;
}

void guest_store_close(guest_store *home)
{
    sbckpt_store_close(home->store);
    free(home);
}

bool guest_store_warned(guest_store *home, const char *text)
{
    SB_LOCKED(&home->lock);
    return strstr(home->warning, text) != NULL;
}

static sbckpt_ram_block block_map(const char *name, uint64_t pages, guest_options options)
{
    size_t size = pages * SB_PAGE;
    uint8_t *room = mmap(NULL, size + HUGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(room, MAP_FAILED);
    munmap(room, size + HUGE_BYTES);
    uint8_t *address = room + -(uintptr_t)room % HUGE_BYTES;
    int fd = options.own_file ? memfd_create(name, MFD_CLOEXEC) : -1;
    assert_true(!options.own_file || ftruncate(fd, (off_t)size) == 0);
    int flags = (options.shared ? MAP_SHARED : MAP_PRIVATE) | (fd < 0 ? MAP_ANONYMOUS : 0);
    address = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    assert_ptr_not_equal(address, MAP_FAILED);
    madvise(address, size, options.small_pages ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    return SBCKPT_INIT(sbckpt_ram_block, .name = name, .address = address, .size_bytes = size,
                       .anonymous = !options.shared && fd < 0, .has_file = fd >= 0, .fd = fd,
                       .shareable = options.shareable,
                       .file_use = fd < 0 ? SBCKPT_FILE_WRITTEN_BY_OTHERS : SBCKPT_FILE_OWN);
}

static void note_fatal(void *opaque, const sbckpt_error *cause)
{
    guest *vm = opaque;
    vm->fatal = *cause;
    vm->fatals++;
}

guest *guest_new(guest_store *home, guest_options options)
{
    static uint64_t guests;
    guest *vm = malloc(sizeof(*vm));
    *vm = (guest){
        .home = home,
        .blocks = {block_map("main", GUEST_PAGES, options),
                   block_map("rom", GUEST_ROM_PAGES, options)},
        .shadow = guest_array_new(),
        .seed = ++guests,
        .running = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
    };
    sbckpt_pager_options paging =
        SBCKPT_INIT(sbckpt_pager_options, .no_userfaultfd = options.no_userfaultfd,
                    .allow_user_mode = options.allow_user_mode,
                    .timeout_ns = options.page_timeout_ns, .on_fatal = note_fatal, .opaque = vm);
    assert_ok(sbckpt_pager_new(&paging, &vm->pager, &test_error));
    return vm;
}

void guest_free(guest *vm)
{
    guest_halt(vm);
    assert_ok(guest_close_producer(vm));
    assert_ok(sbckpt_disk_close(vm->disk, &test_error));
    sbckpt_rewinder_free(vm->rewinder);
    sbckpt_pager_free(vm->pager);
    for (size_t i = 0; i < SB_COUNT(vm->blocks); i++)
        if (vm->blocks[i].file_use == SBCKPT_FILE_OWN)
            close(vm->blocks[i].fd);
    munmap(vm->blocks[0].address, GUEST_PAGES * SB_PAGE);
    munmap(vm->blocks[1].address, GUEST_ROM_PAGES * SB_PAGE);
    for (size_t i = 0; i < GUEST_SNAPSHOTS_MAX; i++)
        if (vm->copies[i])
            munmap(vm->copies[i], GUEST_ALL_PAGES * SB_PAGE);
    munmap(vm->shadow, GUEST_ALL_PAGES * SB_PAGE);
    free(vm);
}

void guest_finish(guest *vm)
{
    guest_store *home = vm->home;
    guest_free(vm);
    guest_store_close(home);
}

uint8_t *guest_page(const guest *vm, uint64_t page)
{
    return (uint8_t *)vm->blocks[page / GUEST_PAGES].address + page % GUEST_PAGES * SB_PAGE;
}

/* Changes a word at each end, so that a page that is copied in between is seen to be torn. */
UNWATCHED static void write_page(guest *vm, uint64_t page, uint64_t value)
{
    volatile uint64_t *ram = (uint64_t *)guest_page(vm, page);
    volatile uint64_t *shadow = (uint64_t *)(vm->shadow + page * SB_PAGE);
    size_t low = value % 32, high = SB_PAGE / 8 - 1 - low;
    ram[low] = shadow[low] = value;
    ram[high] = shadow[high] = ~value;
    uint64_t index = page % GUEST_PAGES;
    vm->log[page / GUEST_PAGES][index / 64] |= UINT64_C(1) << (index % 64);
}

void guest_write(guest *vm, uint64_t first, uint64_t count)
{
    for (uint64_t page = first; page < first + count; page++)
        write_page(vm, page, test_random(&vm->seed));
}

bool guest_can_discard(const guest *vm)
{
    return vm->blocks[0].anonymous || vm->blocks[0].file_use == SBCKPT_FILE_OWN;
}

void guest_discard(guest *vm, uint64_t first, uint64_t count)
{
    sbckpt_pager_discard_begin(vm->pager, guest_page(vm, first), count * SB_PAGE);
    if (vm->blocks[0].file_use == SBCKPT_FILE_OWN)
        fallocate(vm->blocks[0].fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(first * SB_PAGE), (off_t)(count * SB_PAGE));
    madvise(guest_page(vm, first), count * SB_PAGE, MADV_DONTNEED);
    sbckpt_pager_discard_end(vm->pager, guest_page(vm, first), count * SB_PAGE);
    memset(vm->shadow + first * SB_PAGE, 0, count * SB_PAGE);
}

UNWATCHED bool guest_reads_right(const guest *vm, uint64_t first, uint64_t count)
{
    for (uint64_t page = first; page < first + count; page++) {
        const volatile uint64_t *ram = (uint64_t *)guest_page(vm, page);
        const uint64_t *shadow = (uint64_t *)(vm->shadow + page * SB_PAGE);
        for (size_t i = 0; i < SB_PAGE / 8; i++)
            if (ram[i] != shadow[i])
                return false;
    }
    return true;
}

/* By hand, as a sanitizer makes memcpy() of so much slow. */
UNWATCHED void guest_copy(uint8_t *to, const uint8_t *from)
{
    for (size_t at = 0; at < GUEST_ALL_PAGES * SB_PAGE; at += sizeof(uint64_t))
        if (*(uint64_t *)(to + at) != *(const uint64_t *)(from + at))
            *(uint64_t *)(to + at) = *(const uint64_t *)(from + at);
}

uint8_t *guest_array_new(void)
{
    void *array = mmap(NULL, GUEST_ALL_PAGES * SB_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(array, MAP_FAILED);
    madvise(array, GUEST_ALL_PAGES * SB_PAGE, MADV_HUGEPAGE);
    return array;
}

/* One has the even pages and the other the odd. They run as the pause allows. */
static void *run_vcpu(void *opaque)
{
    guest *vm = opaque;
    uint64_t parity = vm->vcpu_count++, seed = vm->seed + parity;
    while (!vm->halting) {
        pthread_rwlock_rdlock(&vm->running);
        for (int i = 0; i < 16 && !vm->is_stopped; i++) {
            uint64_t page = test_random(&seed) % (vm->hot_pages / 2) * 2 + parity;
            if (!guest_reads_right(vm, page, 1))
                vm->is_corrupt = true;
            if (!guest_can_discard(vm) || test_random(&seed) % 64 != 0)
                write_page(vm, page, test_random(&seed));
            else
                guest_discard(vm, page, 1);
        }
        pthread_rwlock_unlock(&vm->running);
        usleep(20);
    }
    return NULL;
}

void guest_run(guest *vm, uint64_t hot_pages)
{
    vm->hot_pages = hot_pages;
    vm->halting = false;
    for (size_t i = 0; i < SB_COUNT(vm->vcpus); i++)
        assert_ok(sb_thread_start(&vm->vcpus[i], "vcpu", run_vcpu, vm, &test_error));
    assert_eventually(vm->vcpu_count == SB_COUNT(vm->vcpus));
}

void guest_halt(guest *vm)
{
    vm->halting = true;
    for (; vm->vcpu_count > 0; vm->vcpu_count--)
        pthread_join(vm->vcpus[vm->vcpu_count - 1], NULL);
    assert_false(vm->is_corrupt);
}

int guest_restore(guest *vm, const guest *source, const char *id, sbckpt_load load)
{
    sbckpt_snapshot *snapshot;
    SB_TRY(sbckpt_snapshot_open(vm->home->store, id, &snapshot, &test_error));
    guest_copy(vm->shadow, source->copies[sbckpt_snapshot_get_info(snapshot)->number]);
    int result = sbckpt_pager_restore(vm->pager, snapshot, vm->blocks, SB_COUNT(vm->blocks), load,
                                      &test_error);
    sbckpt_snapshot_close(snapshot);
    return result;
}

sbckpt_pager_status guest_paging(const guest *vm)
{
    sbckpt_pager_status status = SBCKPT_INIT(sbckpt_pager_status);
    sbckpt_pager_get_status(vm->pager, &status);
    return status;
}
