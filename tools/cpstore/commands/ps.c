/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* "cpstore ps" lists the writers and the restored guests that are alive. */
#include "output.h"

static int process_print(void *opaque, const sbckpt_process_info *process)
{
    listing *list = opaque;
    phrase since = phrase_time(process->since_ns);
    if (list->cli->json)
        return listing_add_json(
            list, json_pack("{ss ss sI ss? ss? ss?}", "user", process->user, "host", process->host,
                            "pid", (json_int_t)process->pid, "series", process->writes, "from",
                            process->runs_from, "since", process->since_ns ? since.text : NULL));
    listing_add_row(
        list,
        "USER        HOST                  PID  SERIES            FROM                  SINCE");
    printf("%-10s  %-16s  %7" PRIu32 "  %-16s  %-20s  %s\n", process->user, process->host,
           process->pid, process->writes ? process->writes : "-",
           process->runs_from ? process->runs_from : "-", process->since_ns ? since.text : "-");
    return output_check(list->cli);
}

static int run(cli *c)
{
    CLI_TRY(cli_store_open(c));
    listing list = {c};
    CLI_TRY(sbckpt_store_list_processes(c->store, process_print, &list, &c->error));
    listing_end(&list);
    return 0;
}

const cli_command command_ps = {
    .name = "ps",
    .summary = "List the producers and restored guests that are alive",
    .description = "SERIES is what a process writes, and FROM the checkpoint that its guest was\n"
                   "last restored or rewound to.",
    .example = "cpstore ps",
    .run = run,
};
