/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Chooses the devices that libvirt is to manage, and writes their elements and their overrides. */
#include <fnmatch.h>

#include "machine/libvirt/domain.h"

#define ALIAS_PREFIX "ua-"

typedef struct element element;

/* Writes the start of the element, up to its alias. */
typedef void element_fn(sb_domain *domain, const element *kind, const sbckpt_device *device);

struct element {
    const char *driver; /* a pattern; libvirt's choice for the element is overridden */
    sb_bus_kind on;
    const char *name;
    element_fn *begin;
    const char *text;    /* whatever `begin` needs */
    sb_bus_kind bus;     /* that it has, if it is a controller */
    const char *adds[6]; /* properties that libvirt may set, where the checkpoint has none */
};

#define LINE(depth, ...) sb_xml_line(domain, &domain->devices, depth, __VA_ARGS__)

static const char *property_text(sb_domain *domain, const sbckpt_device *device, const char *name)
{
    const sbckpt_value *value = sbckpt_value_find(device->properties, name);
    return sb_xml_text(&domain->command, value ? value->text : "0");
}

static void plain_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)device;
    LINE(2, "<%s %s", kind->name, kind->text);
}

static void controller_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)device;
    LINE(2, "<controller %s index='%u'>", kind->text, domain->next_index[kind->bus]++);
}

static void card_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    domain->command.taken_networks++;
    LINE(2, "<interface type='user'>");
    LINE(3, "<mac address='%s'/>", property_text(domain, device, "mac"));
    LINE(3, "<model type='%s'/>", kind->text ? kind->text : device->driver);
}

static void serial_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)kind;
    LINE(2, "<serial type='pty'>");
    LINE(3, "<target type='isa-serial' port='%s'/>", property_text(domain, device, "index"));
}

static void channel_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)kind;
    LINE(2, "<channel type='unix'>");
    LINE(3, "<target type='virtio' name='%s'/>", property_text(domain, device, "name"));
}

static void tpm_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)kind;
    sb_command *command = &domain->command;
    LINE(2, "<tpm model='%s'>", device->driver);
    LINE(3, "<backend type='emulator' version='%s'/>",
         sb_command_word(command, command->machine->tpm, "\"tpm\""));
}

static void screen_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    (void)device;
    domain->has_screen = true;
    LINE(2, "<video>");
    LINE(3, "<model type='%s' primary='yes'/>", kind->text);
}

static const sbckpt_drive *drive_of(const sb_domain *domain, const sbckpt_device *device)
{
    const sbckpt_value *id = sbckpt_value_find(device->backends, "drive");
    const sbckpt_drive *drive = id ? domain->command.machine->drives : NULL;
    while (drive && strcmp(drive->id, id->text) != 0)
        drive = drive->next;
    return drive;
}

static bool has_medium(const sbckpt_drive *drive)
{
    return drive && (drive->volume || drive->size);
}

static void source_write(sb_domain *domain, const sbckpt_drive *drive)
{
    sb_command *command = &domain->command;
    const char *id = sb_command_word(command, drive->id, "\"id\"");
    if (!drive->volume || drive->window_offset || drive->window_size) {
        sb_command_fail(command, -ENOEXEC, "%s cannot be a domain, since %s drive %s", command->id,
                        drive->volume ? "its guest sees only a part of" : "it does not hold", id);
        return;
    }
    const char *format = drive->is_read_only ? "raw" : "qcow2";
    sb_domain_file file = {sb_command_text(command, "%s.%s", id, format),
                           sb_command_drive_volume(command, drive), format};
    LINE(3, "<driver name='qemu' type='%s'%s/>", format, drive->discards ? " discard='unmap'" : "");
    LINE(3, "<source file='%s'/>", sb_domain_file_add(domain, file));
}

/* libvirt wants a name such as "sda" or "vdab" for each, which the guest never sees. */
static const char *target_name(sb_domain *domain, const char *bus)
{
    const char *letters = "";
    for (unsigned rest = ++domain->disk_count; rest > 0; rest = (rest - 1) / 26)
        letters = sb_command_text(&domain->command, "%c%s", 'a' + (rest - 1) % 26, letters);
    return sb_command_text(&domain->command, "%s%s",
                           *bus == 'v'   ? "vd"
                           : *bus == 'i' ? "hd"
                                         : "sd",
                           letters);
}

static void disk_begin(sb_domain *domain, const element *kind, const sbckpt_device *device)
{
    const sbckpt_drive *drive = drive_of(domain, device);
    bool is_ide =
        kind->on == SB_BUS_SATA && !sb_domain_is_q35(domain) && !sb_domain_parent(domain, device);
    const char *bus = is_ide ? "ide" : kind->text;
    LINE(2, "<disk type='file' device='%s'>", strstr(device->driver, "-cd") ? "cdrom" : "disk");
    if (has_medium(drive))
        source_write(domain, drive);
    LINE(3, "<target dev='%s' bus='%s'/>", target_name(domain, bus), bus);
    if (drive && drive->is_read_only)
        LINE(3, "<readonly/>");
}

#define CONTROLLER(driver, kind, attributes, ...)                                                  \
    {                                                                                              \
        driver, SB_BUS_PCI, "controller", controller_begin, attributes, kind,                      \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define CARD(driver, model)                                                                        \
    {                                                                                              \
        driver, SB_BUS_PCI, "interface", card_begin, model                                         \
    }
#define DISK(driver, on, bus)                                                                      \
    {                                                                                              \
        driver, on, "disk", disk_begin, bus, .adds = { "bootindex", "removable" }                  \
    }
#define SCREEN(driver, model)                                                                      \
    {                                                                                              \
        driver, SB_BUS_PCI, "video", screen_begin, model, .adds = {                                \
            "max_outputs",                                                                         \
            "ram_size",                                                                            \
            "vgamem_mb",                                                                           \
            "vram_size",                                                                           \
            "vram64_size_mb"                                                                       \
        }                                                                                          \
    }

// clang-format off
static const element elements[] = {
    CONTROLLER("pcie-root-port", SB_BUS_PCI, "type='pci' model='pcie-root-port'", "chassis", "port"),
    CONTROLLER("pcie-pci-bridge", SB_BUS_PCI, "type='pci' model='pcie-to-pci-bridge'", NULL),
    CONTROLLER("i82801b11-bridge", SB_BUS_PCI, "type='pci' model='dmi-to-pci-bridge'", NULL),
    CONTROLLER("pci-bridge", SB_BUS_PCI, "type='pci' model='pci-bridge'", "chassis_nr"),
    CONTROLLER("qemu-xhci", SB_BUS_USB, "type='usb' model='qemu-xhci' ports='15'", "p2", "p3"),
    CONTROLLER("nec-usb-xhci", SB_BUS_USB, "type='usb' model='nec-xhci' ports='15'", "p2", "p3"),
    CONTROLLER("virtio-scsi-pci*", SB_BUS_SCSI, "type='scsi' model='virtio-scsi'", NULL),
    CONTROLLER("lsi53c895a", SB_BUS_SCSI, "type='scsi' model='lsilogic'", NULL),
    CONTROLLER("megasas", SB_BUS_SCSI, "type='scsi' model='lsisas1078'", NULL),
    CONTROLLER("mptsas1068", SB_BUS_SCSI, "type='scsi' model='lsisas1068'", NULL),
    CONTROLLER("pvscsi", SB_BUS_SCSI, "type='scsi' model='vmpvscsi'", NULL),
    CONTROLLER("ich9-ahci", SB_BUS_SATA, "type='sata'", NULL),
    CONTROLLER("virtio-serial-pci*", SB_BUS_SERIAL, "type='virtio-serial'", NULL),
    DISK("virtio-blk-pci*", SB_BUS_PCI, "virtio"),
    DISK("ide-[hc]d", SB_BUS_SATA, "sata"),
    DISK("scsi-[hc]d", SB_BUS_SCSI, "scsi"),
    DISK("usb-storage", SB_BUS_USB, "usb"),
    CARD("virtio-net-pci*", "virtio"), CARD("e1000*", NULL), CARD("rtl8139", NULL),
    CARD("vmxnet3", NULL),
    SCREEN("VGA", "vga"), SCREEN("cirrus-vga", "cirrus"), SCREEN("qxl-vga", "qxl"),
    SCREEN("virtio-vga", "virtio"), SCREEN("bochs-display", "bochs"),
    {"isa-serial", SB_BUS_NONE, "serial", serial_begin},
    {"tpm-*", SB_BUS_NONE, "tpm", tpm_begin},
    {"virtserialport", SB_BUS_SERIAL, "channel", channel_begin},
    {"usb-tablet", SB_BUS_USB, "input", plain_begin, "type='tablet' bus='usb'>"},
    {"virtio-balloon-pci*", SB_BUS_PCI, "memballoon", plain_begin, "model='virtio'>"},
    {"virtio-rng-pci*", SB_BUS_PCI, "rng", plain_begin, "model='virtio'><backend model='builtin'/>"},
};
// clang-format on

static const element *element_find(const sb_domain *domain, const sbckpt_device *device)
{
    for (const element *kind = elements; kind < elements + SB_COUNT(elements); kind++) {
        if (fnmatch(kind->driver, device->driver, 0) != 0)
            continue;
        bool is_left = (kind->begin == screen_begin && domain->has_screen) ||
                       (kind->begin == channel_begin && !sb_device_is_agent_port(device));
        return is_left ? NULL : kind;
    }
    return NULL;
}

/* A drive of libvirt's goes by its device's alias, so that is what keeps its name. */
static const char *alias_choose(sb_domain *domain, const sbckpt_device *device)
{
    sb_command *command = &domain->command;
    const sbckpt_drive *drive = drive_of(domain, device);
    if (drive)
        return sb_command_text(command, ALIAS_PREFIX "%s",
                               sb_command_word(command, drive->id, "\"id\""));
    return sb_command_text(command, ALIAS_PREFIX "device-%u", domain->device_count++);
}

static void property_write(sb_domain *domain, const char *name, const json_t *value)
{
    sb_command *command = &domain->command;
    const char *type = "string", *text = json_string_value(value);
    if (json_is_boolean(value)) {
        type = "bool";
        text = json_is_true(value) ? "true" : "false";
    } else if (json_is_integer(value)) {
        type = "signed";
        text = sb_command_text(command, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    }
    sb_xml_line(domain, &domain->overrides, 4, "<qemu:property name='%s' type='%s' value='%s'/>",
                name, type, sb_xml_text(command, text));
}

/* What the element says is left to it, so that editing it has an effect. */
static void overrides_write(sb_domain *domain, const element *kind, const char *alias,
                            json_t *options)
{
    static const char *const in_element[] = {"id", "bus", "addr", "mac", "multifunction"};
    for (size_t i = 0; i < SB_COUNT(in_element); i++)
        json_object_del(options, in_element[i]);
    sb_xml_line(domain, &domain->overrides, 2, "<qemu:device alias='%s'>", alias);
    sb_xml_line(domain, &domain->overrides, 3, "<qemu:frontend>");
    const char *name;
    json_t *value;
    json_object_foreach(options, name, value) property_write(domain, name, value);
    for (const char *const *added = kind->adds; *added; added++)
        if (!json_object_get(options, *added))
            sb_xml_line(domain, &domain->overrides, 4, "<qemu:property name='%s' type='remove'/>",
                        *added);
    sb_xml_line(domain, &domain->overrides, 3, "</qemu:frontend>");
    sb_xml_line(domain, &domain->overrides, 2, "</qemu:device>");
}

/* It stays an argument, on a bus that may now have another name. */
static void device_leave(sb_domain *domain, const sbckpt_device *device, json_t *options)
{
    sb_command *command = &domain->command;
    const sb_controller *parent = sb_domain_parent(domain, device);
    if (has_medium(drive_of(domain, device)))
        sb_command_fail(command, -ENOEXEC,
                        "%s cannot be a domain, since libvirt could not manage the drive of its %s",
                        command->id, device->driver);
    if (parent && json_object_set_new(
                      options, "bus",
                      json_sprintf("%s%s", parent->alias, device->bus + strlen(parent->id))) != 0)
        sb_command_fail_memory(command);
}

bool sb_domain_take_device(sb_command *command, const sbckpt_device *device, json_t *options)
{
    sb_domain *domain = (sb_domain *)command;
    const element *kind = command->error.code == 0 ? element_find(domain, device) : NULL;
    const char *address = kind ? sb_domain_address(domain, device, kind->on) : NULL;
    if (!address) {
        device_leave(domain, device, options);
        return false;
    }
    const char *alias = alias_choose(domain, device);
    sb_controller controller = {device->id, alias, kind->bus, domain->next_index[kind->bus]};
    if (kind->bus != SB_BUS_NONE && device->id &&
        SB_APPEND(NULL, &domain->controllers, controller) != 0)
        sb_command_fail_memory(command);
    domain->has_balloon |= strcmp(kind->name, "memballoon") == 0;

    kind->begin(domain, kind, device);
    LINE(3, "<alias name='%s'/>%s", alias, address);
    LINE(2, "</%s>", kind->name);
    overrides_write(domain, kind, alias, options);
    return true;
}
