/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "container.h"

#include <jansson.h>
#include <strings.h>

#include "program.h"

#define SECTOR_BYTES 512
#define CHECK_FOUND_CORRUPTION 2 /* qemu-img check's status */
#define CHECK_DID_NOT_FINISH 1

typedef struct signature {
    const char *name;
    const char *bytes;
    size_t length, offset;
} signature;

#define BYTES(text) text, sizeof(text) - 1

static const signature formats[] = {
    {"qcow", BYTES("QFI\xfb\0\0\0\1")},
    {"qcow2", BYTES("QFI\xfb")},
    {"qed", BYTES("QED\0")},
    {"vmdk", BYTES("KDMV")},
    {"vmdk", BYTES("COWD")},
    {"vmdk", BYTES("# Disk DescriptorFile")},
    {"vdi", BYTES("\x7f\x10\xda\xbe"), 64},
    {"vhdx", BYTES("vhdxfile")},
    {"vpc", BYTES("conectix")},
    {"parallels", BYTES("WithoutFreeSpace")},
    {"parallels", BYTES("WithouFreSpacExt")},
};

static const signature compressions[] = {
    {"zcat", BYTES("\x1f\x8b\x08")},        {"xzcat", BYTES("\xfd\x37zXZ\0")},
    {"zstdcat", BYTES("\x28\xb5\x2f\xfd")}, {"bzcat", BYTES("1AY&SY"), 4},
    {"lz4cat", BYTES("\x04\x22\x4d\x18")},  {"funzip", BYTES("PK\3\4")},
};

static const char *signature_find(const signature *table, size_t count, const uint8_t *head,
                                  size_t length)
{
    for (const signature *s = table; s < table + count; s++)
        if (s->offset + s->length <= length && memcmp(head + s->offset, s->bytes, s->length) == 0)
            return s->name;
    return NULL;
}

const char *container_detect(const uint8_t *head, size_t length)
{
    return signature_find(formats, CLI_COUNT(formats), head, length);
}

/* A fixed VHD is a raw disk with a footer. */
const char *container_detect_trailer(const uint8_t tail[CONTAINER_PROBE_BYTES])
{
    return memcmp(tail, BYTES("conectix")) == 0 ? "vpc" : NULL;
}

const char *container_detect_compression(const uint8_t *head, size_t length)
{
    return signature_find(compressions, CLI_COUNT(compressions), head, length);
}

static const char *format_find(const char *name)
{
    if (strcasecmp(name, "vhd") == 0)
        return "vpc";
    for (size_t i = 0; i < CLI_COUNT(formats); i++)
        if (strcasecmp(name, formats[i].name) == 0)
            return formats[i].name;
    return NULL;
}

int container_format_option(cli *c, const char **format)
{
    const char *name = cli_text(c, "format");
    *format = !name ? NULL : strcasecmp(name, "raw") == 0 ? "raw" : format_find(name);
    if (name && !*format)
        return cli_fail(c, -EINVAL,
                        "--format: \"%s\" is none of raw, qcow2, qcow, qed, vmdk, vdi, vhd, vhdx "
                        "and parallels",
                        name);
    return 0;
}

const char *container_format_of_name(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot ? format_find(dot + 1) : NULL;
}

/* An image can name any file of this host, whose bytes would then end up in the store. */
static const char *other_file_find(const json_t *info, const char *path)
{
    const json_t *specific = json_object_get(json_object_get(info, "format-specific"), "data");
    const char *other = json_string_value(json_object_get(info, "backing-filename"));
    if (!other)
        other = json_string_value(json_object_get(specific, "data-file"));
    const json_t *extents = json_object_get(specific, "extents");
    for (size_t i = 0; !other && i < json_array_size(extents); i++) {
        other = json_string_value(json_object_get(json_array_get(extents, i), "filename"));
        if (other && strcmp(other, path) == 0)
            other = NULL;
    }
    return other;
}

static int image_inspect(cli *c, const char *path, const char *format, bool follow)
{
    AUTO_PROGRAM_RESULT program_result ran = {0};
    CLI_TRY(program_run(
        c, (const char *[]){"qemu-img", "info", "--output=json", "-f", format, path, NULL}, &ran));
    json_auto_t *info = ran.status == 0 ? json_loads(ran.output, 0, NULL) : NULL;
    if (!info)
        return cli_fail(c, -EIO, "%s cannot be read as %s: %s", path, format, ran.complaint);
    if (json_is_true(json_object_get(info, "encrypted")))
        return cli_fail(c, -EIO, "%s is encrypted; decrypt it with \"qemu-img convert\" first",
                        path);
    const char *other = follow ? NULL : other_file_find(info, path);
    if (other)
        return cli_fail(c, -EIO, "%s takes data from %s; --follow-backing reads that too", path,
                        other);
    return 0;
}

/* QEMU reads what is cut off the end of an image as zeros. Only a check tells. */
static int image_check(cli *c, const char *path, const char *format)
{
    AUTO_PROGRAM_RESULT program_result ran = {0};
    CLI_TRY(program_run(c, (const char *[]){"qemu-img", "check", "-f", format, path, NULL}, &ran));
    if (ran.status == CHECK_DID_NOT_FINISH)
        return cli_fail(c, -EIO, "%s cannot be read as %s: %s", path, format, ran.complaint);
    if (ran.status == CHECK_FOUND_CORRUPTION)
        return cli_fail(c, -EIO, "%s is truncated or damaged; \"qemu-img check\" says: %s", path,
                        *ran.complaint ? ran.complaint : "it has errors");
    return 0;
}

static int server_start(cli *c, const char *path, const char *format, const char *mode,
                        struct nbd_handle **nbd)
{
    char program[PATH_MAX];
    CLI_TRY(cli_program_find(c, "qemu-nbd", program));
    const char *argv[] = {program, mode, "-f", format, path, NULL};
    *nbd = nbd_create();
    if (!*nbd || nbd_add_meta_context(*nbd, LIBNBD_CONTEXT_BASE_ALLOCATION) < 0 ||
        nbd_connect_systemd_socket_activation(*nbd, (char **)argv) < 0)
        return cli_fail(c, -EIO, "qemu-nbd cannot open %s: %s", path, nbd_get_error());
    return 0;
}

/* QEMU takes a relative name with a colon in it for a protocol, so it is given none. */
int container_open(cli *c, const char *path, const char *format, bool follow,
                   struct nbd_handle **nbd)
{
    char absolute[PATH_MAX];
    if (!realpath(path, absolute))
        return cli_fail_errno(c, "cannot open %s", path);
    CLI_TRY(image_inspect(c, absolute, format, follow));
    CLI_TRY(image_check(c, absolute, format));
    return server_start(c, absolute, format, "--read-only", nbd);
}

int container_create(cli *c, const char *path, const char *format, uint64_t size_bytes,
                     struct nbd_handle **nbd)
{
    if (size_bytes % SECTOR_BYTES != 0)
        return cli_fail(c, -EIO,
                        "%s holds whole sectors only, and the volume has %" PRIu64 " bytes", format,
                        size_bytes);
    char size[24];
    snprintf(size, sizeof(size), "%" PRIu64, size_bytes);
    /* Left to itself, a VHD is rounded up to whole cylinders. */
    const char *exact = strcmp(format, "vpc") == 0 ? "-oforce_size=on" : "-q";
    AUTO_PROGRAM_RESULT program_result ran = {0};
    CLI_TRY(program_run(
        c, (const char *[]){"qemu-img", "create", exact, "-f", format, path, size, NULL}, &ran));
    if (ran.status != 0)
        return cli_fail(c, -EIO, "cannot create a %s image: %s", format, ran.complaint);
    return server_start(c, path, format, "--cache=unsafe", nbd);
}
