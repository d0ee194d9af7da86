/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Adds devices, with inert back ends unless the user gives others by the same ids. */
#include "machine/command/internal.h"

#define AGENT_PORT "org.qemu.guest_agent.0"

typedef struct backend_kind {
    const char *property; /* of the device */
    const char *option;   /* NULL if it is made elsewhere */
    const char *inert;
} backend_kind;

static const backend_kind backend_kinds[] = {
    {"audiodev", "-audiodev", "none"},
    {"chardev", "-chardev", "null"},
    {"chardev1", "-chardev", "null"},
    {"chardev2", "-chardev", "null"},
    {"chardev3", "-chardev", "null"},
    {"chardev4", "-chardev", "null"},
    {"drive"},
    /* An empty folder that is in QEMU's memory. */
    {"fsdev", "-fsdev", "synth"},
    {"iothread", "-object", "iothread"},
    {"memdev"},
    /* This answers DHCP and ARP, and lets no packet out. */
    {"netdev", "-netdev", "user,restrict=on"},
    {"rng", "-object", "rng-builtin"},
    {"tpmdev", "-tpmdev", "emulator,chardev=" SB_TPM_CHARDEV},
};

static const backend_kind *find_kind(const char *property)
{
    for (size_t i = 0; i < SB_COUNT(backend_kinds); i++) {
        if (strcmp(backend_kinds[i].property, property) == 0)
            return &backend_kinds[i];
    }
    return NULL;
}

/* `made` maps "OPTION ID" to the argument that makes it, for back ends that devices share. */
static void add_backend(sb_command *command, json_t *made, const backend_kind *kind, const char *id)
{
    if (!kind->option || sb_command_user_sets(command, kind->option, "id", id))
        return;
    const char *key = sb_command_text(command, "%s %s", kind->option, id);
    json_t *argument = json_object_get(made, key);
    if (!argument) {
        sb_command_add(command, kind->option, "%s,id=%s", kind->inert, id);
        json_object_set(
            made, key, json_array_get(command->arguments, json_array_size(command->arguments) - 1));
    } else if (strcmp(kind->option, "-chardev") == 0) {
        json_string_set(argument, sb_command_text(command, "%s,id=%s,mux=on", kind->inert, id));
    }
}

/* Takes over `value`. */
static void set(sb_command *command, json_t *options, const char *key, json_t *value)
{
    if (json_object_set_new(options, key, value) != 0)
        sb_command_fail_memory(command);
}

static void set_backends(sb_command *command, json_t *made, json_t *options,
                         const sbckpt_value *backend)
{
    for (; backend; backend = backend->next) {
        const backend_kind *kind = find_kind(backend->name);
        if (!kind) {
            sb_command_malformed(command, "kind of back end");
            return;
        }
        /* What is left to us then is an empty tray, which the device makes by itself. */
        if (command->takes_device && strcmp(backend->name, "drive") == 0)
            continue;
        const char *id = sb_command_value(command, backend);
        add_backend(command, made, kind, id);
        set(command, options, backend->name, json_string(id));
    }
}

/* NULL if it may not come from a store, or is not UTF-8. */
static json_t *property_to_json(const sbckpt_value *property)
{
    if (property->type == SBCKPT_VALUE_FLAG)
        return json_boolean(property->number);
    if (property->type == SBCKPT_VALUE_NUMBER)
        return json_integer((json_int_t)property->number);
    bool is_allowed = strcmp(property->name, "romfile") == 0
                          ? *property->text == '\0'
                          : sbckpt_is_allowed(SBCKPT_ALLOWED_TEXT_PROPERTY, property->name);
    return is_allowed ? json_string(property->text) : NULL;
}

static void set_properties(sb_command *command, json_t *options, const sbckpt_value *property)
{
    for (; property; property = property->next) {
        const char *name = sb_command_word(command, property->name, "name of a property");
        bool is_taken = json_object_get(options, name) || find_kind(name);
        json_t *value = is_taken ? NULL : property_to_json(property);
        if (value)
            set(command, options, name, value);
        else
            sb_command_malformed(command, sb_command_text(command, "property \"%s\"", name));
    }
    /* For -incoming, QEMU makes room for a ROM of a given size and opens no file. */
    if (json_object_get(options, "romsize") && !json_object_get(options, "romfile") &&
        !command->takes_device)
        set(command, options, "romfile", json_string("/dev/null"));
}

bool sb_device_is_agent_port(const sbckpt_device *device)
{
    const sbckpt_value *name = sbckpt_value_find(device->properties, "name");
    return strcmp(device->driver, "virtserialport") == 0 && name &&
           strcmp(name->text, AGENT_PORT) == 0;
}

void sb_command_connect_agent(sb_command *command, int fd)
{
    const sbckpt_device *device = command->machine ? command->machine->devices : NULL;
    while (device && !sb_device_is_agent_port(device))
        device = device->next;
    if (!device)
        sb_command_fail(command, -ENOEXEC,
                        "%s has no channel for a guest agent; start the guest with \"-device "
                        "virtio-serial -device virtserialport,name=" AGENT_PORT
                        "\", and install qemu-guest-agent in it",
                        command->id);
    sb_command_user_add(command, "-chardev",
                        sb_command_text(command, "socket,id=" SB_AGENT_CHARDEV ",fd=%d", fd));
}

/* Some devices cannot be added again just as they are described. */
static void adapt(sb_command *command, json_t *options, const sbckpt_device *device)
{
    if (strcmp(device->driver, "cpu") == 0)
        set(command, options, "driver",
            json_sprintf("%s-x86_64-cpu", sb_command_cpu_model(command)));
    /* Any physical_block_size becomes the size of its sectors, but an unset one reads as 512. */
    if (strcmp(device->driver, "scsi-cd") == 0 &&
        sb_value_number(device->properties, "physical_block_size") == 512 &&
        sb_value_number(device->sector_size, "sector-size") != 512)
        json_object_del(options, "physical_block_size");
    /* Its bus knows a port by its number alone, so a plain one can stand in. */
    if (strcmp(device->driver, "sbckpt-port") == 0 && command->is_unpatched) {
        set(command, options, "driver", json_string("virtserialport"));
        json_object_del(options, "min-interval-ms");
    }
}

/* As JSON, so that each value keeps its type and no number can pass for a path. */
static void add_device(sb_command *command, json_t *made, const sbckpt_device *device)
{
    json_auto_t *options = json_object();
    set(command, options, "driver", json_string(device->driver));
    if (device->id)
        set(command, options, "id", json_string(sb_command_word(command, device->id, "\"id\"")));
    if (device->bus)
        set(command, options, "bus", json_string(sb_command_word(command, device->bus, "\"bus\"")));
    set_properties(command, options, device->properties);
    adapt(command, options, device);
    if (command->takes_device && command->takes_device(command, device, options))
        return;
    if (sb_device_is_agent_port(device) &&
        sb_command_user_sets(command, "-chardev", "id", SB_AGENT_CHARDEV))
        set(command, options, "chardev", json_string(SB_AGENT_CHARDEV));
    else
        set_backends(command, made, options, device->backends);

    SB_AUTO_FREE char *text = json_dumps(options, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (text)
        sb_command_add(command, "-device", "%s", text);
    else
        sb_command_fail_memory(command);
}

/* The Nth -serial or -parallel makes the board add its Nth such port, in the place of ours. */
static bool user_gives_port(sb_command *command, const sbckpt_device *device, const char *driver,
                            const char *option)
{
    if (strcmp(device->driver, driver) != 0)
        return false;
    size_t index = sb_value_number(device->properties, "index");
    const char *given = sb_command_user_value(command, option, index);
    /* The port cannot be taken from the guest, so "none" only leaves it unconnected. */
    if (given && strcmp(given, "none") == 0)
        sb_command_user_replace(command, option, index, option, "null");
    return given;
}

static bool user_takes_stdio(const sb_command *command)
{
    for (size_t i = 0; i < json_array_size(command->user); i++) {
        const char *argument = json_string_value(json_array_get(command->user, i));
        if (sb_has_prefix(argument, "stdio") || sb_has_prefix(argument, "mon:stdio"))
            return true;
    }
    return false;
}

bool sb_device_is_first_serial(const sbckpt_device *device)
{
    return strcmp(device->driver, "isa-serial") == 0 &&
           sb_value_number(device->properties, "index") == 0;
}

/* What -nographic would do to the first serial port, were it not for our -nodefaults. */
static bool add_console(sb_command *command, const sbckpt_device *device)
{
    if (!sb_device_is_first_serial(device) || !sb_command_user_has(command, "-nographic") ||
        user_takes_stdio(command))
        return false;
    const sbckpt_value *chardev = sbckpt_value_find(device->backends, "chardev");
    if (chardev && sb_command_user_sets(command, "-chardev", "id", chardev->text))
        return false;
    sb_command_add(command, "-serial", "mon:stdio");
    return true;
}

/* -nic would add a card. Here it gives the back end of the next card that has none. */
static void adopt_user_nic(sb_command *command, const sbckpt_device *device)
{
    const char *given = sb_command_user_value(command, "-nic", 0);
    const sbckpt_value *netdev = sbckpt_value_find(device->backends, "netdev");
    if (!given || strcmp(given, "none") == 0 || !netdev)
        return;
    const char *id = sb_command_value(command, netdev);
    if (sb_command_user_sets(command, "-netdev", "id", id))
        return;
    static const char *const card_keys[] = {"id", "mac", "model"};
    for (size_t i = 0; i < SB_COUNT(card_keys); i++)
        given = sb_command_option_without(command, given, card_keys[i]);
    sb_command_user_replace(command, "-nic", 0, "-netdev",
                            sb_command_text(command, "%s,id=%s", *given ? given : "user", id));
}

static bool user_gives(sb_command *command, const sbckpt_device *device)
{
    bool goes_by_driver = !sbckpt_is_allowed(SBCKPT_ALLOWED_DEVICE, device->driver) ||
                          strcmp(device->driver, "vmgenid") == 0;
    return (device->id && sb_command_user_sets(command, "-device", "id", device->id)) ||
           (goes_by_driver && sb_command_user_sets(command, "-device", "driver", device->driver)) ||
           user_gives_port(command, device, "isa-serial", "-serial") ||
           user_gives_port(command, device, "isa-parallel", "-parallel");
}

static size_t count_user_networks(sb_command *command, const json_t *arguments)
{
    size_t count = 0;
    for (size_t i = 1; i < json_array_size(arguments); i++) {
        const char *option = json_string_value(json_array_get(arguments, i - 1));
        const char *value = json_string_value(json_array_get(arguments, i));
        const char *type = sb_command_option_get(command, value, "type", "type");
        count += strstr(option, "-net") && type && strcmp(type, "user") == 0;
    }
    return count;
}

/* Each user network has saved state, which must be loaded even if no card is on it any more. */
static void add_spare_networks(sb_command *command)
{
    size_t count = command->taken_networks + count_user_networks(command, command->arguments) +
                   count_user_networks(command, command->user);
    for (; count < command->machine->user_networks; count++)
        sb_command_add(command, "-netdev", "%s,id=spare-net%zu", find_kind("netdev")->inert, count);
}

bool sb_command_needs_swtpm(sb_command *command)
{
    return command->machine && command->machine->tpm && !sb_command_user_has(command, "-tpmdev") &&
           !sb_command_user_sets(command, "-chardev", "id", SB_TPM_CHARDEV);
}

void sb_command_add_devices(sb_command *command)
{
    if (sb_command_needs_swtpm(command) && !command->takes_device)
        sb_command_add(command, "-chardev", "socket,id=" SB_TPM_CHARDEV ",path=" SB_TPM_SOCKET);
    json_auto_t *made = json_object();
    for (const sbckpt_device *device = command->machine->devices; device; device = device->next) {
        const char *driver = sb_command_word(command, device->driver, "\"driver\"");
        if (user_gives(command, device) || add_console(command, device))
            continue;
        if (!sbckpt_is_allowed(SBCKPT_ALLOWED_DEVICE, driver))
            sb_command_fail(command, -EINVAL,
                            "%s has a device %s, which is not taken from a store; if you trust it, "
                            "add it as it was with \"-- -device %s,...\"",
                            command->id, driver, driver);
        adopt_user_nic(command, device);
        add_device(command, made, device);
    }
    add_spare_networks(command);
}
