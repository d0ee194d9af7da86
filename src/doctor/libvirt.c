/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Checks whether the system's libvirt would let the patched QEMU run, and use userfaultfd. A host
 * without it gets no finding, and one may have it for other guests alone, so a lack is a warning.
 */
#include <stdio.h>

#include "doctor/finding.h"

#define QEMU_CONF "/etc/libvirt/qemu.conf"
#define APPARMOR "/etc/apparmor.d/"
#define REMEDY "to checkpoint its domains, run sbckpt-libvirt-setup as root"

/* Outside its comments. */
static bool file_mentions(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    SB_AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool is_found = false;
    while (file && !is_found && getline(&line, &capacity, file) > 0) {
        *strchrnul(line, '#') = '\0';
        is_found = strstr(line, text);
    }
    if (file)
        fclose(file);
    return is_found;
}

static bool apparmor_allows(void)
{
    return access(APPARMOR "abstractions/libvirt-qemu", F_OK) != 0 ||
           (access(APPARMOR "abstractions/sbckpt-qemu", F_OK) == 0 &&
            file_mentions(APPARMOR "local/abstractions/libvirt-qemu", "abstractions/sbckpt-qemu") &&
            file_mentions(APPARMOR "local/usr.sbin.libvirtd", "abstractions/sbckpt-libvirtd"));
}

int sb_doctor_check_libvirt(const sb_doctor *doctor)
{
    if (access(QEMU_CONF, F_OK) != 0)
        return 0;
    if (!apparmor_allows())
        return sb_finding_report(doctor, "libvirt", 0, REMEDY,
                                 "its AppArmor profiles do not allow the patched QEMU");
    if (access(QEMU_CONF, R_OK) != 0)
        return sb_finding_report(doctor, "libvirt", 0, NULL,
                                 "may run the patched QEMU; only root can check its devices");
    if (!file_mentions(QEMU_CONF, "\"/dev/userfaultfd\""))
        return sb_finding_report(doctor, "libvirt", 0, REMEDY,
                                 "before version 10.1 it keeps /dev/userfaultfd from its domains, "
                                 "whose pauses are then longer");
    return sb_finding_report(doctor, "libvirt", 0, NULL,
                             "may run the patched QEMU, with /dev/userfaultfd");
}
