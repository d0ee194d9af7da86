/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Wraps the ioctls of userfaultfd, and repeats those that the kernel completes only in part. */
#include "ram/uffd.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "ram/kernel.h"
#include "util/error.h"

#ifndef USERFAULTFD_IOC_NEW /* before Linux 6.1 */
#define USERFAULTFD_IOC_NEW _IO(0xAA, 0x00)
#endif

#ifndef UFFD_FEATURE_WP_HUGETLBFS_SHMEM /* before Linux 5.19 */
#define UFFD_FEATURE_WP_HUGETLBFS_SHMEM (1 << 12)
#endif

#define OPEN_FLAGS (O_CLOEXEC | O_NONBLOCK)

static int open_privileged(void)
{
    SB_AUTO_CLOSE int device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
    int fd = device >= 0 ? ioctl(device, USERFAULTFD_IOC_NEW, OPEN_FLAGS) : -1;
    return fd >= 0 ? fd : (int)syscall(SYS_userfaultfd, OPEN_FLAGS);
}

static bool protection_holds(const struct uffdio_api *api)
{
    struct utsname host;
    return (api->features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0 && uname(&host) == 0 &&
           sb_kernel_keeps_protection(host.release, host.version);
}

int sb_uffd_open(sb_uffd *uffd, bool allow_user_mode, sbckpt_error *error)
{
    if (sysconf(_SC_PAGESIZE) != SBCKPT_PAGE_BYTES)
        return sb_fail(error, -EPERM, "the pages of this host are not of 4 KiB");

    int fd = open_privileged();
    bool user_mode = fd < 0 && allow_user_mode;
    if (user_mode)
        fd = (int)syscall(SYS_userfaultfd, OPEN_FLAGS | UFFD_USER_MODE_ONLY);

    struct uffdio_api api = {.api = UFFD_API};
    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) != 0) {
        sb_error_set_errno(error, errno, "cannot use userfaultfd");
        sb_close_pointer(&fd);
        sb_error_suffix(error, "; give this user access to /dev/userfaultfd, or set the sysctl "
                               "vm.unprivileged_userfaultfd=1 (in a container, also allow the "
                               "system call)");
        if (error)
            error->code = -EPERM;
        return -EPERM;
    }
    *uffd = (sb_uffd){fd, user_mode, !user_mode && protection_holds(&api)};
    uffd->can_share = (api.features & UFFD_FEATURE_MINOR_SHMEM) &&
                      (!uffd->can_protect || (api.features & UFFD_FEATURE_WP_HUGETLBFS_SHMEM));
    return 0;
}

static int control(const sb_uffd *uffd, unsigned long request, void *argument)
{
    return ioctl(uffd->fd, request, argument) == 0 ? 0 : -errno;
}

int sb_uffd_register(const sb_uffd *uffd, void *address, size_t length_bytes, sb_uffd_mode mode)
{
    struct uffdio_register request = {
        .range = {(uintptr_t)address, length_bytes},
        .mode = (mode >= SB_UFFD_MISSING ? UFFDIO_REGISTER_MODE_MISSING : 0) |
                (mode == SB_UFFD_UNMAPPED ? UFFDIO_REGISTER_MODE_MINOR : 0) |
                (uffd->can_protect ? UFFDIO_REGISTER_MODE_WP : 0),
    };
    return control(uffd, UFFDIO_REGISTER, &request);
}

void sb_uffd_unregister(const sb_uffd *uffd, void *address, size_t length_bytes)
{
    control(uffd, UFFDIO_UNREGISTER, &(struct uffdio_range){(uintptr_t)address, length_bytes});
}

size_t sb_uffd_read(const sb_uffd *uffd, sb_fault *faults, size_t limit)
{
    struct uffd_msg messages[16];
    ssize_t got = read(uffd->fd, messages, sb_min(limit, SB_COUNT(messages)) * sizeof(*messages));
    size_t count = 0;
    for (ssize_t i = 0; i < got / (ssize_t)sizeof(*messages); i++)
        if (messages[i].event == UFFD_EVENT_PAGEFAULT)
            faults[count++] = (sb_fault){
                (void *)(uintptr_t)(messages[i].arg.pagefault.address & ~(uint64_t)(SB_PAGE - 1)),
                (messages[i].arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WP) != 0};
    return count;
}

ssize_t sb_uffd_copy(const sb_uffd *uffd, void *address, const void *data, size_t length_bytes)
{
    size_t done = 0;
    while (done < length_bytes) {
        struct uffdio_copy request = {
            .dst = (uintptr_t)address + done,
            .src = (uintptr_t)data + done,
            .len = length_bytes - done,
        };
        int result = control(uffd, UFFDIO_COPY, &request);
        if (result != 0 && result != -EAGAIN)
            return done ? (ssize_t)done : result;
        if (request.copy > 0)
            done += (size_t)request.copy;
    }
    return (ssize_t)done;
}

ssize_t sb_uffd_continue(const sb_uffd *uffd, void *address, size_t length_bytes)
{
    size_t done = 0;
    while (done < length_bytes) {
        struct uffdio_continue request = {
            .range = {(uintptr_t)address + done, length_bytes - done},
        };
        int result = control(uffd, UFFDIO_CONTINUE, &request);
        if (result != 0 && result != -EAGAIN)
            return done ? (ssize_t)done : result;
        if (request.mapped > 0)
            done += (size_t)request.mapped;
    }
    return (ssize_t)done;
}

int sb_uffd_zero(const sb_uffd *uffd, void *address, size_t length_bytes)
{
    for (size_t done = 0; done < length_bytes;) {
        struct uffdio_zeropage request = {
            .range = {(uintptr_t)address + done, length_bytes - done},
        };
        int result = control(uffd, UFFDIO_ZEROPAGE, &request);
        if (result == -EEXIST) {
            sb_uffd_wake(uffd, (char *)address + done);
            done += SB_PAGE;
        } else if (result != 0 && result != -EAGAIN) {
            return result;
        } else if (request.zeropage > 0) {
            done += (size_t)request.zeropage;
        }
    }
    return 0;
}

int sb_uffd_protect(const sb_uffd *uffd, void *address, size_t length_bytes, bool protect)
{
    struct uffdio_writeprotect request = {
        .range = {(uintptr_t)address, length_bytes},
        .mode = protect ? UFFDIO_WRITEPROTECT_MODE_WP : 0,
    };
    int result;
    while ((result = control(uffd, UFFDIO_WRITEPROTECT, &request)) == -EAGAIN)
        continue;
    return result;
}

void sb_uffd_wake(const sb_uffd *uffd, void *address)
{
    control(uffd, UFFDIO_WAKE, &(struct uffdio_range){(uintptr_t)address, SB_PAGE});
}
