/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opens what a command names: its store, a snapshot, a volume. The store is opened once. */
#include <signal.h>

#include "cli.h"

int cli_store_open(cli *c)
{
    return c->store ? 0 : sbckpt_store_open(c->location, &c->store_options, &c->store, &c->error);
}

int cli_snapshot_open(cli *c, const char *id, sbckpt_snapshot **snapshot)
{
    CLI_TRY(cli_store_open(c));
    return sbckpt_snapshot_open(c->store, id, snapshot, &c->error);
}

void cli_snapshot_close(sbckpt_snapshot **snapshot)
{
    sbckpt_snapshot_close(*snapshot);
    *snapshot = NULL;
}

int cli_volume_find(cli *c, const sbckpt_snapshot *snapshot, const char *name,
                    const sbckpt_volume **volume)
{
    if (name && sbckpt_snapshot_find_disk(snapshot, name, volume, NULL) == 0)
        return 0;
    if (name)
        return sbckpt_snapshot_find_volume(snapshot, name, volume, &c->error);
    int result = sbckpt_snapshot_find_disk(snapshot, NULL, volume, &c->error);
    if (result != 0)
        cli_error_add(c, "; --volume chooses one");
    return result;
}

int cli_qemu_prepare(cli *c)
{
    c->store_options.use_cache = true; /* for the boot files */
    /* If it was left ignored, there would be no exit status to wait for. */
    signal(SIGCHLD, SIG_DFL);
    const char *timeout = cli_text(c, "timeout");
    if (timeout && setenv("SBCKPT_TIMEOUT", timeout, true) != 0)
        return cli_fail_errno(c, "cannot set SBCKPT_TIMEOUT");
    return 0;
}
