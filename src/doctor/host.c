/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Checks this machine: whether it can restore lazily, and whether the folders for spill files and
 * the node cache are fit for use.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "doctor/finding.h"
#include "ram/uffd.h"
#include "util/file.h"

#define ROOM_WANTED_BYTES SB_GIB

/* Everything works without it, so the lack is only a warning. */
static int userfaultfd_check(const sb_doctor *doctor)
{
    sb_uffd uffd;
    sbckpt_error refusal;
    if (sb_uffd_open(&uffd, false, &refusal) == 0) {
        close(uffd.fd);
        if (uffd.can_protect)
            return sb_finding_report(doctor, "userfaultfd", 0, NULL,
                                     "restores are lazy, and pages can be write-protected");
        return sb_finding_report(doctor, "userfaultfd", 0,
                                 "use Linux 6.18 or later, or a recent 6.1 or 6.12",
                                 "restores are lazy, but without write protection pauses are "
                                 "longer");
    }
    bool has_user_mode = sb_uffd_open(&uffd, true, NULL) == 0;
    if (has_user_mode)
        close(uffd.fd);
    sb_error_prefix(&refusal, "%s",
                    has_user_mode ? "restores are lazy under TCG only" : "restores are eager");
    return sb_finding_report_error(doctor, "userfaultfd", 0, "use a host with 4 KiB pages",
                                   &refusal);
}

static const char *drawback_of(const struct statfs *system)
{
    if (system->f_type == NFS_SUPER_MAGIC)
        return ", but is on NFS";
    if (system->f_type == TMPFS_MAGIC)
        return ", but is in memory";
    return system->f_bavail * system->f_frsize < ROOM_WANTED_BYTES ? ", which is little" : NULL;
}

static int folder_check(const sb_doctor *doctor, const char *name, const char *variable)
{
    char remedy[128], link[32], path[PATH_MAX];
    snprintf(remedy, sizeof(remedy), "set %s to a private folder on a local disk with room",
             variable);
    SB_AUTO_CLOSE int fd = -1;
    sbckpt_error error;
    if (sb_private_folder_open(variable, name, &fd, &error) != 0)
        return sb_finding_report(doctor, name, error.code, remedy, "%s", error.message);
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    const char *shown = realpath(link, path) ? path : variable;
    struct statfs system;
    if (faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0 || fstatfs(fd, &system) < 0) {
        int code = sb_fail_errno(&error, "cannot write to %s", shown);
        return sb_finding_report(doctor, name, code, remedy, "%s", error.message);
    }
    const char *drawback = drawback_of(&system);
    return sb_finding_report(doctor, name, 0, drawback ? remedy : NULL, "%s has %.1f GiB free%s",
                             shown, sb_gibibytes(system.f_bavail * system.f_frsize),
                             drawback ? drawback : "");
}

int sbckpt_doctor_check_host(sbckpt_finding_fn *on_finding, void *opaque)
{
    sb_doctor doctor = {on_finding, opaque};
    SB_TRY(userfaultfd_check(&doctor));
    SB_TRY(folder_check(&doctor, "spill", "SBCKPT_SPILL"));
    SB_TRY(folder_check(&doctor, "cache", "SBCKPT_CACHE"));
    return sb_doctor_check_libvirt(&doctor);
}
