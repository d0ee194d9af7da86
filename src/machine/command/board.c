/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Adds the board: its type, options, accelerator and clocks. Then it adds all the other parts. */
#include "machine/command/internal.h"

static void add_type(sb_command *command)
{
    const char *type = sb_command_word(command, command->machine->type, "\"type\"");
    if (!sbckpt_is_allowed(SBCKPT_ALLOWED_MACHINE, type))
        sb_command_fail(command, -ENOTSUP,
                        "%s is of machine type %s, which only -incoming can restore", command->id,
                        type);
    sb_command_add(command, "-machine", "%s", type);

    for (const sbckpt_value *option = command->machine->properties; option; option = option->next) {
        if (!sbckpt_is_allowed(SBCKPT_ALLOWED_MACHINE_OPTION, option->name))
            sb_command_malformed(command, "machine property");
        sb_command_put(command, "%s=%s", option->name, sb_command_escape(command, option->text));
    }
    sb_command_end(command, "-machine");
}

/* KVM is used if the checkpoint was taken under it, and never because the host offers it. */
static void add_accelerator(sb_command *command)
{
    if (sb_command_user_has(command, "-accel") || sb_command_user_has(command, "-enable-kvm") ||
        sb_command_user_sets(command, "-machine", "accel", NULL))
        return;
    const char *name = sb_command_word(command, command->machine->accelerator, "\"name\"");
    bool needs_tcg = command->has_own_icount || sb_command_user_has(command, "-plugin") ||
                     sb_command_user_has(command, "-icount");
    if (strcmp(name, "kvm") == 0 && !needs_tcg)
        sb_command_add(
            command, "-accel", "kvm,kernel-irqchip=%s",
            sb_command_word(command, command->machine->kernel_irqchip, "\"kernel-irqchip\""));
    /* QEMU takes the first that works, and says why it passed one over. */
    sb_command_add(command, "-accel", "tcg");
}

/* Puts nothing if `word` is NULL. */
static void put_word(sb_command *command, const char *key, const char *word)
{
    if (word)
        sb_command_put(command, "%s=%s", key,
                       sb_command_word(command, word, sb_command_text(command, "\"%s\"", key)));
}

static void add_clocks(sb_command *command)
{
    if (!sb_command_user_has(command, "-rtc")) {
        put_word(command, "base", command->machine->rtc_base);
        put_word(command, "clock", command->machine->rtc_clock);
        sb_command_end(command, "-rtc");
    }
    if (!sb_command_user_has(command, "-icount") && !command->has_own_icount) {
        put_word(command, "shift", command->machine->icount_shift);
        put_word(command, "sleep", command->machine->icount_sleep);
        sb_command_end(command, "-icount");
    }
}

const char *sb_command_icount_shift(sb_command *command)
{
    return sb_command_word(command, command->machine ? command->machine->icount_shift : NULL,
                           "\"shift\"");
}

static bool user_sets_global(const sb_command *command, const char *property)
{
    const char *given;
    for (size_t nth = 0; (given = sb_command_user_value(command, "-global", nth)); nth++) {
        if (strstr(given, property))
            return true;
    }
    return false;
}

static void add_global(sb_command *command, const sbckpt_global *global)
{
    const char *driver = sb_command_word(command, global->driver, "\"driver\"");
    const char *property = sb_command_word(command, global->property, "\"property\"");
    const char *setting = sb_command_text(command, "driver=%s,property=%s,value=%s", driver,
                                          property, sb_command_value(command, global->value));
    if (sbckpt_is_allowed(SBCKPT_ALLOWED_GLOBAL,
                          sb_command_text(command, "%s.%s", driver, property)))
        sb_command_add(command, "-global", "%s", setting);
    else if (!user_sets_global(command, property))
        sb_command_fail(command, -EINVAL,
                        "%s has a setting that is not taken from a store; if you trust it, add "
                        "\"-- -global %s\"",
                        command->id, setting);
}

static void add_boot_options(sb_command *command)
{
    const sbckpt_machine *machine = command->machine;
    put_word(command, "order", machine->boot.order);
    sb_command_end(command, "-boot");
    if (!machine->boot.reboots)
        sb_command_add_flag(command, "-no-reboot");
    if (machine->uuid)
        sb_command_add(command, "-uuid", "%s", sb_command_word(command, machine->uuid, "\"uuid\""));
}

void sb_command_add_machine(sb_command *command)
{
    if (!command->machine)
        return;
    sb_command_add_flag(command, "-nodefaults");
    sb_command_add_flag(command, "-no-user-config");
    /* Left to itself, QEMU would open a window or a VNC port. */
    if (!sb_command_user_has(command, "-display") && !sb_command_user_has(command, "-nographic"))
        sb_command_add(command, "-display", "none");
    add_type(command);
    add_accelerator(command);
    add_clocks(command);
    add_boot_options(command);
    for (const sbckpt_global *global = command->machine->globals; global; global = global->next)
        add_global(command, global);
    sb_command_add_cpu(command);
    sb_command_add_memory(command);
    if (!command->takes_device)
        sb_command_add_drives(command);
    sb_command_add_devices(command);
    sb_command_add_boot_files(command);
}
