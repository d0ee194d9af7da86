/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore exec" runs a command in a guest, and stands in for it. */
#include "guest_command.h"
#include "output.h"

#define OWN_FAILURE 125

static int command_run(cli *c, int *exit_status)
{
    const char *id = c->arguments[0], *socket = cli_text(c, "agent");
    CLI_CLEANUP(guest_command_free) guest_command command = {0};
    if (!id == !socket || (socket && cli_flag(c, "qemu")))
        return cli_fail_usage(c, "exec needs an ID, or else --agent without --qemu");
    CLI_TRY(guest_command_parse(c, &command));
    if (socket)
        return sbckpt_exec_live(socket, &command.exec, exit_status, &c->error);
    CLI_TRY(cli_store_open(c));
    return sbckpt_exec(c->store, id, &command.exec, exit_status, &c->error);
}

/* A message may hold a path, which need not be UTF-8. */
static json_t *report_make(const cli *c, int result, int exit_status)
{
    const char *status = result == 0 ? "ok" : result == -ETIME ? "limit" : "failed";
    return json_pack("{ss si so?}", "status", status, "exit_status",
                     result == 0 ? exit_status : sbckpt_exit_status(result), "message",
                     result == 0 ? NULL : json_string(c->error.message));
}

static int run(cli *c)
{
    int exit_status = 0, result = command_run(c, &exit_status);
    if (result == -ETIME)
        cli_error_add(c, "; --limit gives it longer");
    const char *path = cli_text(c, "report");
    json_auto_t *report = path ? report_make(c, result, exit_status) : NULL;
    if (path && json_dump_file(report, path, 0) != 0 && result == 0)
        return cli_fail_errno(c, "cannot write %s", path);
    return result == 0 ? exit_status : result;
}

const cli_command command_exec = {
    .name = "exec",
    .arguments = "[ID] -- COMMAND...",
    .passes_rest = true,
    .failure_status = OWN_FAILURE,
    .summary = "Run a command in a throwaway copy of a checkpoint",
    .description = "The copy has no network, and needs the QEMU guest agent. The standard streams\n"
                   "and the exit status are the command's; cpstore's own failures are 125.",
    .example = "cpstore exec work@-2m -- cat /root/notes\n"
               "cpstore exec work@41 -- tar -C /etc -c . > etc.tar",
    .options =
        (const cli_option[]){
            GUEST_COMMAND_OPTIONS,
            {"agent", "PATH", "in place of ID: run it in the live guest whose agent is there"},
            {"report", "FILE", "write there, as JSON, how it ended"},
            {0},
        },
    .run = run,
};
