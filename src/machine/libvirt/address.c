/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Says where a device is in libvirt's terms, which count controllers where QEMU names buses. */
#include "machine/libvirt/domain.h"

bool sb_domain_is_q35(const sb_domain *domain)
{
    return sb_has_prefix(domain->command.machine->type, "pc-q35-");
}

/* A PCI bus has its controller's id, and any other a number after that. */
const sb_controller *sb_domain_parent(const sb_domain *domain, const sbckpt_device *device)
{
    for (size_t i = 0; device->bus && i < domain->controllers.count; i++) {
        const sb_controller *each = &domain->controllers.items[i];
        size_t length = strlen(each->id);
        if (strncmp(device->bus, each->id, length) == 0 &&
            device->bus[length] == (each->kind == SB_BUS_PCI ? '\0' : '.'))
            return each;
    }
    return NULL;
}

static const char *word_of(sb_domain *domain, const sbckpt_device *device, const char *property)
{
    const sbckpt_value *value = sbckpt_value_find(device->properties, property);
    return value ? sb_command_value(&domain->command, value) : "0";
}

static const char *pci_address(sb_domain *domain, const sbckpt_device *device, unsigned bus)
{
    const char *place = word_of(domain, device, "addr");
    int slot_length = (int)strcspn(place, ".");
    bool has_functions = sb_value_number(device->properties, "multifunction");
    return sb_command_text(&domain->command,
                           "<address type='pci' bus='%u' slot='0x%.*s' function='%s'%s/>", bus,
                           slot_length, place, place[slot_length] ? place + slot_length + 1 : "0",
                           has_functions ? " multifunction='on'" : "");
}

static const char *drive_address(sb_domain *domain, unsigned controller, const char *bus,
                                 const char *target, const char *unit)
{
    return sb_command_text(&domain->command,
                           "<address type='drive' controller='%u' bus='%s' target='%s' unit='%s'/>",
                           controller, bus, target, unit);
}

/* The board's own buses. On pc, those of IDE stand in the place of SATA's. */
static const char *board_address(sb_domain *domain, const sbckpt_device *device, sb_bus_kind kind)
{
    bool is_q35 = sb_domain_is_q35(domain);
    if (kind == SB_BUS_PCI && strcmp(device->bus, is_q35 ? "pcie.0" : "pci.0") == 0)
        return pci_address(domain, device, 0);
    if (kind != SB_BUS_SATA || !sb_has_prefix(device->bus, "ide."))
        return NULL;
    const char *port = device->bus + strlen("ide.");
    return is_q35 ? drive_address(domain, 0, "0", "0", port)
                  : drive_address(domain, 0, port, "0", word_of(domain, device, "unit"));
}

const char *sb_domain_address(sb_domain *domain, const sbckpt_device *device, sb_bus_kind kind)
{
    sb_command *command = &domain->command;
    if (kind == SB_BUS_NONE)
        return "";
    if (!device->bus || !*sb_command_word(command, device->bus, "\"bus\""))
        return NULL;
    const sb_controller *parent = sb_domain_parent(domain, device);
    if (!parent)
        return board_address(domain, device, kind);
    switch (parent->kind == kind ? kind : SB_BUS_NONE) {
    case SB_BUS_PCI:
        return pci_address(domain, device, parent->index);
    case SB_BUS_USB:
        return sb_command_text(command, "<address type='usb' bus='%u' port='%s'/>", parent->index,
                               word_of(domain, device, "port"));
    case SB_BUS_SCSI:
        return drive_address(domain, parent->index, word_of(domain, device, "channel"),
                             word_of(domain, device, "scsi-id"), word_of(domain, device, "lun"));
    case SB_BUS_SATA:
        return drive_address(domain, parent->index, "0", "0", strrchr(device->bus, '.') + 1);
    case SB_BUS_SERIAL:
        return sb_command_text(command,
                               "<address type='virtio-serial' controller='%u' bus='0' port='%s'/>",
                               parent->index, word_of(domain, device, "nr"));
    default:
        return NULL;
    }
}
