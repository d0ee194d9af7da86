/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Turns a checkpoint's machine into the XML of a libvirt domain.
 *
 * It starts from the command line of a restore. What libvirt has to know in order to manage the
 * domain becomes an element: disks, cards, consoles, the TPM and the buses that they are on. The
 * properties of those are overridden to be the checkpoint's, and all else stays an argument. QEMU
 * compares the result with the checkpoint, as it does any machine.
 *
 * The description is hostile. Every text in the XML has passed sb_xml_text() or sb_command_word().
 * A failure is the command's.
 */
#ifndef SB_MACHINE_LIBVIRT_DOMAIN_H
#define SB_MACHINE_LIBVIRT_DOMAIN_H

#include "machine/command/internal.h"
#include "util/array.h"

typedef enum sb_bus_kind {
    SB_BUS_NONE,
    SB_BUS_PCI,
    SB_BUS_USB,
    SB_BUS_SCSI,
    SB_BUS_SATA,
    SB_BUS_SERIAL,
    SB_BUS_KINDS,
} sb_bus_kind;

typedef struct sb_controller {
    const char *id, *alias; /* in the checkpoint, and in the domain */
    sb_bus_kind kind;
    unsigned index;
} sb_controller;

/* One that is to be made in the domain's folder. */
typedef struct sb_domain_file {
    const char *name, *volume, *format;
    bool is_firmware; /* libvirt takes that to be readable by all, and gives it to nobody */
} sb_domain_file;

typedef struct sb_domain {
    sb_command command; /* first, so that a pointer to it is one to the whole */
    const char *name, *folder, *emulator;
    const char *location, *user; /* of the store; the user may be NULL */

    sb_buffer devices, overrides;
    SB_ARRAY(sb_domain_file) files;
    SB_ARRAY(sb_controller) controllers;
    unsigned next_index[SB_BUS_KINDS];
    unsigned device_count, disk_count;
    bool has_screen, has_balloon;
} sb_domain;

/* xml.c */

/* Fit for an element's text, and for an attribute in either kind of quotes. */
const char *sb_xml_text(sb_command *command, const char *text);
/* Adds a line, `depth` elements deep. */
__attribute__((format(printf, 4, 5))) void sb_xml_line(sb_domain *domain, sb_buffer *out,
                                                       unsigned depth, const char *format, ...);

/* Notes a file, and returns its path as XML. */
const char *sb_domain_file_add(sb_domain *domain, sb_domain_file file);

/* address.c */

bool sb_domain_is_q35(const sb_domain *domain);
/* The controller whose bus the device is on, or NULL if libvirt knows of none. */
const sb_controller *sb_domain_parent(const sb_domain *domain, const sbckpt_device *device);
/* The device's <address>, or NULL if it is not on a bus of that kind that libvirt knows. */
const char *sb_domain_address(sb_domain *domain, const sbckpt_device *device, sb_bus_kind kind);

/* devices.c. The command's takes_device. */
bool sb_domain_take_device(sb_command *command, const sbckpt_device *device, json_t *options);

/* domain.c. The caller opens the command, and sets the five texts that follow it. */

void sb_domain_add_machine(sb_domain *domain);
void sb_domain_close(sb_domain *domain);
/* Once the command is complete, returns the XML, which the command owns. */
const char *sb_domain_write(sb_domain *domain);

#endif
