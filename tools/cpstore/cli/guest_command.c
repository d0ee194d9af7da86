/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Turns the command line of exec or bisect into the library's options. */
#include "guest_command.h"

#define LIMIT_NS UINT64_C(300000000000)

void guest_command_free(guest_command *command)
{
    if (command->qemu.we_wordv)
        wordfree(&command->qemu);
}

int guest_command_parse(cli *c, guest_command *command)
{
    const char *qemu = cli_text(c, "qemu");
    if (c->rest_count == 0)
        return cli_fail_usage(c, "%s needs a command, after \"--\"", c->command->name);
    if (qemu && wordexp(qemu, &command->qemu, WRDE_NOCMD | WRDE_UNDEF) != 0)
        return cli_fail_usage(c, "--qemu takes words as a shell does; quote what is special there");
    command->job = SBCKPT_INIT(sbckpt_job_options, .arguments = command->qemu.we_wordv,
                               .argument_count = command->qemu.we_wordc, .store = c->location,
                               .user = c->store_options.user);
    command->exec = SBCKPT_INIT(sbckpt_exec_options, .task = cli_task(c), .command = c->rest,
                                .limit_ns = LIMIT_NS, .job = &command->job);
    CLI_TRY(cli_duration(c, "limit", &command->exec.limit_ns));
    cli_catch_signals();
    return cli_qemu_prepare(c);
}
