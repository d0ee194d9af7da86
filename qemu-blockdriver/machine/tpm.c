/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The TPM, of which there is one at most.  Its state is in an swtpm process,
 * from which QEMU fetches it as it saves the devices.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-tpm.h"
#include "system/tpm_backend.h"
#include "sbckpt/machine/internal.h"

static TPMBackend *backend_find(void)
{
    g_autoptr(TPMInfoList) tpms = qmp_query_tpm(NULL);

    return tpms ? qemu_find_tpm_be(tpms->value->id) : NULL;
}

const char *sbqemu_tpm_version(void)
{
    TPMBackend *backend = backend_find();

    if (!backend) {
        return NULL;
    }
    return tpm_backend_get_tpm_version(backend) == TPM_VERSION_1_2 ? "1.2"
                                                                   : "2.0";
}

bool sbqemu_tpm_accept(Error **errp)
{
    TPMBackend *backend = backend_find();

    if (backend && tpm_backend_get_type(backend) != TPM_TYPE_EMULATOR) {
        error_setg(errp, "the host's own TPM cannot be checkpointed; use "
                   "-tpmdev emulator, with swtpm");
        return false;
    }
    return true;
}

bool sbqemu_tpm_is_busy(void)
{
    TPMBackend *backend = backend_find();

    return backend && backend->cmd;
}
