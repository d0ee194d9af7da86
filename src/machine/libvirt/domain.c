/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Writes a domain around its devices: the board, and the arguments that no element has replaced. */
#include <limits.h>

#include "machine/libvirt/domain.h"

#define LINE(depth, ...) sb_xml_line(domain, out, depth, __VA_ARGS__)

/* Takes the first such option out of the command. Returns its value, "" if it has none, or NULL. */
static const char *option_take(sb_command *command, const char *option)
{
    json_t *arguments = command->arguments;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const char *name = json_string_value(json_array_get(arguments, i));
        bool has_value = !sb_has_prefix(name, "-no");
        if (strcmp(name, option) != 0) {
            i += has_value;
            continue;
        }
        const char *value = sb_command_text(
            command, "%s", has_value ? json_string_value(json_array_get(arguments, i + 1)) : "");
        json_array_remove(arguments, i);
        if (has_value)
            json_array_remove(arguments, i);
        return value;
    }
    return NULL;
}

static void option_move(sb_domain *domain, sb_buffer *out, const char *option, const char *element)
{
    const char *value = option_take(&domain->command, option);
    if (value)
        LINE(2, "<%s>%s</%s>", element, sb_xml_text(&domain->command, value), element);
}

static void flash_write(sb_domain *domain, sb_buffer *out, const sbckpt_drive *drive)
{
    sb_command *command = &domain->command;
    uint64_t bank = drive->flash->number;
    sb_domain_file file = {sb_command_text(command, "flash%" PRIu64 ".fd", bank),
                           sb_command_text(command, "ram/system.flash%" PRIu64, bank), "raw",
                           drive->is_read_only};
    const char *path = sb_domain_file_add(domain, file);
    if (bank == 0)
        LINE(2, "<loader type='pflash' readonly='%s'>%s</loader>",
             drive->is_read_only ? "yes" : "no", path);
    else
        LINE(2, "<nvram>%s</nvram>", path);
}

static void os_write(sb_domain *domain, sb_buffer *out)
{
    sb_command *command = &domain->command;
    LINE(1, "<os>");
    LINE(2, "<type arch='x86_64' machine='%s'>hvm</type>", option_take(command, "-machine"));
    for (const sbckpt_drive *drive = command->machine->drives; drive; drive = drive->next)
        if (drive->flash)
            flash_write(domain, out, drive);
    option_move(domain, out, "-bios", "loader");
    option_move(domain, out, "-kernel", "kernel");
    option_move(domain, out, "-initrd", "initrd");
    option_move(domain, out, "-append", "cmdline");
    LINE(1, "</os>");
    for (size_t i = 0; i < command->file_count; i++) {
        const char *name = sbckpt_volume_name(command->files[i].contents);
        sb_domain_file_add(domain,
                           (sb_domain_file){name, name, "raw", strcmp(name, "file/firmware") == 0});
    }
}

/* libvirt makes the back end of each node, under a name of its own that the RAM is loaded by. */
static void nodes_write(sb_domain *domain, sb_buffer *out)
{
    sb_command *command = &domain->command;
    size_t index = 0;
    LINE(2, "<numa>");
    for (const sbckpt_numa_node *node = command->machine->memory.nodes; node; node = node->next) {
        const char *backend = sb_command_text(command, "ram-node%zu", index), *cpus = "";
        if (!node->backend || strcmp(node->backend, backend) != 0 || node->distances)
            sb_command_fail(command, -ENOEXEC,
                            "%s cannot be a domain, since it has NUMA distances, or nodes that "
                            "libvirt did not make",
                            command->id);
        for (const sbckpt_value *cpu = node->cpus; cpu; cpu = cpu->next)
            cpus = sb_command_text(command, "%s%s%s", *cpus ? cpus : " cpus='", *cpus ? "," : "",
                                   cpu->text);
        LINE(3, "<cell id='%zu'%s%s memory='%" PRIu64 "' unit='b'/>", index++, cpus,
             *cpus ? "'" : "", node->size_bytes);
    }
    LINE(2, "</numa>");
}

static void cpus_write(sb_domain *domain, sb_buffer *out)
{
    const sbckpt_machine *machine = domain->command.machine;
    LINE(1, "<vcpu current='%" PRIu64 "'>%" PRIu64 "</vcpu>", machine->smp.cpus,
         machine->smp.max_cpus);
    LINE(1, "<cpu check='none'>");
    if (machine->smp.modules <= 1) {
        option_take(&domain->command, "-smp");
        LINE(2,
             "<topology sockets='%" PRIu64 "' dies='%" PRIu64 "' cores='%" PRIu64
             "' threads='%" PRIu64 "'/>",
             machine->smp.sockets, machine->smp.dies, machine->smp.cores, machine->smp.threads);
    }
    if (option_take(&domain->command, "-numa"))
        nodes_write(domain, out);
    LINE(1, "</cpu>");
}

/* Returns libvirt's name for the accelerator. */
static const char *accelerator_take(sb_command *command)
{
    const char *first = option_take(command, "-accel");
    if (first && sb_has_prefix(first, "kvm,") && strcmp(first, "kvm,kernel-irqchip=on") != 0)
        sb_command_add(command, "-machine", "%s", first + strlen("kvm,"));
    return first && sb_has_prefix(first, "kvm") ? "kvm" : "qemu";
}

static void devices_write(sb_domain *domain, sb_buffer *out)
{
    LINE(1, "<devices>");
    LINE(2, "<emulator>%s</emulator>", sb_xml_text(&domain->command, domain->emulator));
    sb_buffer_put(out, domain->devices.data, domain->devices.length);
    /* Unless told not to, libvirt adds these two. */
    if (domain->next_index[SB_BUS_USB] == 0)
        LINE(2, "<controller type='usb' model='none'/>");
    if (!domain->has_balloon)
        LINE(2, "<memballoon model='none'/>");
    if (domain->has_screen)
        LINE(2, "<graphics type='vnc'><listen type='none'/></graphics>");
    /* The checkpoint may have a back end called audio1. */
    LINE(2, "<audio id='99' type='none'/>");
    LINE(1, "</devices>");
}

static void variable_write(sb_domain *domain, sb_buffer *out, const char *name, const char *value)
{
    if (value && *value)
        LINE(2, "<qemu:env name='%s' value='%s'/>", name, sb_xml_text(&domain->command, value));
}

/* libvirt gives QEMU none of our environment, and another working folder. */
static void environment_write(sb_domain *domain, sb_buffer *out)
{
    char conf[PATH_MAX];
    const char *given_conf = getenv("CEPH_CONF"), *arguments = getenv("CEPH_ARGS");
    variable_write(domain, out, "SBCKPT_STORE", domain->location);
    if (!sb_has_prefix(domain->location, "rados:"))
        return;
    variable_write(domain, out, "CEPH_CONF", given_conf ? realpath(given_conf, conf) : NULL);
    if (domain->user)
        arguments = sb_command_text(&domain->command, "%s --id %s", arguments ? arguments : "",
                                    domain->user);
    variable_write(domain, out, "CEPH_ARGS", arguments);
}

static void arguments_write(sb_domain *domain, sb_buffer *out, const json_t *arguments)
{
    for (size_t i = 0; i < json_array_size(arguments); i++)
        LINE(2, "<qemu:arg value='%s'/>",
             sb_xml_text(&domain->command, json_string_value(json_array_get(arguments, i))));
}

static void document_write(sb_domain *domain, sb_buffer *out)
{
    static const char *const libvirts[] = {"-nodefaults", "-no-user-config", "-display",
                                           "-accel",      "-numa",           "-uuid"};
    sb_command *command = &domain->command;
    const sbckpt_machine *machine = command->machine;
    LINE(0, "<domain type='%s' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>",
         accelerator_take(command));
    LINE(1, "<name>%s</name>", sb_xml_text(command, domain->name));
    LINE(1, "<description>Restored from %s</description>", sb_xml_text(command, command->id));
    LINE(1, "<memory unit='b'>%" PRIu64 "</memory>", machine->memory.size_bytes);
    if (machine->memory.max_size_bytes <= machine->memory.size_bytes)
        option_take(command, "-m");
    cpus_write(domain, out);
    os_write(domain, out);
    LINE(1, "<features><acpi/></features>");
    if (option_take(command, "-no-reboot"))
        LINE(1, "<on_reboot>destroy</on_reboot>");
    devices_write(domain, out);

    for (size_t i = 0; i < SB_COUNT(libvirts); i++)
        while (option_take(command, libvirts[i]))
            continue;
    LINE(1, "<qemu:commandline>");
    arguments_write(domain, out, command->arguments);
    arguments_write(domain, out, command->user);
    environment_write(domain, out);
    LINE(1, "</qemu:commandline>");
    LINE(1, "<qemu:override>");
    sb_buffer_put(out, domain->overrides.data, domain->overrides.length);
    LINE(1, "</qemu:override>");
    LINE(0, "</domain>");
}

void sb_domain_add_machine(sb_domain *domain)
{
    sb_command *command = &domain->command;
    /* The board's own controllers come first. */
    domain->next_index[SB_BUS_PCI] = 1;
    domain->next_index[SB_BUS_SATA] = command->machine && sb_domain_is_q35(domain);
    command->dry_run = true;
    command->file_folder = domain->folder;
    command->takes_device = sb_domain_take_device;
    sb_command_add_machine(command);
}

void sb_domain_close(sb_domain *domain)
{
    sb_command_close(&domain->command);
    sb_buffer_free(&domain->devices);
    sb_buffer_free(&domain->overrides);
    free(domain->files.items);
    free(domain->controllers.items);
}

const char *sb_domain_write(sb_domain *domain)
{
    SB_CLEANUP(sb_buffer_free) sb_buffer out = {0};
    if (domain->command.error.code == 0)
        document_write(domain, &out);
    sb_buffer_put(&out, "", 1);
    if (out.failed || domain->devices.failed || domain->overrides.failed)
        sb_command_fail_memory(&domain->command);
    return out.failed ? "" : sb_command_text(&domain->command, "%s", (const char *)out.data);
}
