/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The commands, and the options that all of them take. */
#include "cli.h"

const cli_option cli_global_options[] = {
    {"store", "STORE", "rados:POOL[/NAMESPACE] or dir:PATH (default: SBCKPT_STORE)"},
    {"timeout", "DURATION", "for each operation on the store (default: SBCKPT_TIMEOUT, or 30s)"},
    {"id", "NAME", "the Ceph client to act as (default: as in CEPH_ARGS, or admin)"},
    {"json", NULL, "report in JSON"},
    {"help", NULL, "show how to use cpstore, or one command"},
    {"version", NULL, "show the version"},
    {0},
};

extern const cli_command command_init, command_doctor, command_env, command_import, command_export,
    command_copy, command_clone, command_commit, command_tag, command_diff, command_ls, command_log,
    command_ps, command_exec, command_bisect, command_info, command_resolve, command_stats,
    command_du, command_restore, command_rewind, command_wait, command_watch, command_prefetch,
    command_agent, command_rm, command_prune, command_gc, command_verify, command_repair;

/* In the order of --help. */
const cli_command *const cli_commands[] = {
    &command_init,
    &command_doctor,
    &command_env,
    &command_import,
    &command_export,
    &command_copy,
    &command_clone,
    &command_commit,
    &command_tag,
    &command_diff,
    &command_ls,
    &command_log,
    &command_ps,
    &command_info,
    &command_resolve,
    &command_stats,
    &command_du,
    &command_restore,
    &command_rewind,
    &command_exec,
    &command_bisect,
    &command_wait,
    &command_watch,
    &command_prefetch,
    &command_agent,
    &command_rm,
    &command_prune,
    &command_gc,
    &command_verify,
    &command_repair,
    NULL,
};
