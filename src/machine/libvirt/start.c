/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Starts a checkpoint as a libvirt domain. Its disks become files, since libvirt's commands act on
 * the disks in the XML. The domain is started paused, and QEMU then loads the rest: an -incoming
 * would have to stay in the XML, and would spoil every later start. A failure undoes every step.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "image/transfer.h"
#include "machine/job/internal.h"
#include "machine/libvirt/domain.h"
#include "machine/libvirt/virsh.h"

#define SYSTEM_IMAGES "/var/lib/libvirt/images"
#define XML_FILE "domain.xml"
#define BOOT_FOLDER "file"

/* libvirt hands QEMU's user each file, but not the way to it. */
#define FOLDER_MODE 0711

typedef struct start {
    sb_domain domain;
    sbckpt_job *job;
    sb_export out;
    bool has_folder, is_defined;
    sbckpt_error *error;
} start;

static const char *path_of(start *self, const char *name)
{
    return sb_command_text(&self->domain.command, "%s/%s", self->domain.folder, name);
}

static void start_undo(start *self)
{
    const sb_domain *domain = &self->domain;
    if (self->is_defined) {
        SB_VIRSH(NULL, NULL, "destroy", "--domain", domain->name);
        SB_VIRSH(NULL, NULL, "undefine", "--nvram", "--domain", domain->name);
    }
    if (!self->has_folder)
        return;
    for (size_t i = 0; i < domain->files.count; i++)
        unlink(path_of(self, domain->files.items[i].name));
    unlink(path_of(self, XML_FILE));
    rmdir(path_of(self, BOOT_FOLDER));
    rmdir(domain->folder);
}

static void start_free(start *self)
{
    sb_domain_close(&self->domain);
}

/* Where libvirt's default pool is. */
static int images_find(start *self, const char **images)
{
    SB_AUTO_FREE char *uri = NULL;
    SB_TRY(SB_VIRSH(&uri, self->error, "uri"));
    *strchrnul(uri, '\n') = '\0';
    if (!sb_has_prefix(uri, "qemu") || !strstr(uri, ":///"))
        return sb_fail(self->error, -EINVAL, "%s is not libvirt's QEMU driver on this host", uri);
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    if (strstr(uri, ":///system"))
        *images = SYSTEM_IMAGES;
    else if (data && *data == '/')
        *images = sb_command_text(&self->domain.command, "%s/libvirt/images", data);
    else
        *images = sb_command_text(&self->domain.command, "%s/.local/share/libvirt/images",
                                  home ? home : "");
    return 0;
}

static int folder_choose(start *self, const char *given)
{
    sb_domain *domain = &self->domain;
    const char *images;
    char here[PATH_MAX];
    SB_TRY(images_find(self, &images));
    if (!given)
        domain->folder = sb_command_text(&domain->command, "%s/%s", images, domain->name);
    else if (*given == '/')
        domain->folder = given;
    else if (getcwd(here, sizeof(here)))
        domain->folder = sb_command_text(&domain->command, "%s/%s", here, given);
    else
        return sb_fail_errno(self->error, "cannot find the folder %s", given);
    return 0;
}

/* The domain's producer has to append, or it could be started only once. So this checks instead. */
static int series_check(const sbckpt_job *job, sbckpt_store *store, sbckpt_error *error)
{
    const char *series = job->options.series;
    char id[SBCKPT_ID_BYTES], newest[SBCKPT_ID_BYTES];
    if (!series || job->options.append)
        return 0;
    snprintf(id, sizeof(id), "%s@latest", series);
    int result = sbckpt_snapshot_resolve(store, id, newest, error);
    if (result == 0 && strcmp(newest, job->id) != 0)
        return sb_fail(error, -EEXIST, "the series %s goes on to %s; add to it with --append",
                       series, newest);
    return result == -ENOENT ? 0 : result;
}

static int xml_draw(start *self, const char **xml)
{
    sb_domain *domain = &self->domain;
    sb_command *command = &domain->command;
    sbckpt_job_options options = self->job->options;
    sb_domain_add_machine(domain);
    options.append = true;
    if (options.series)
        sb_job_add_producer(command, &options, ",events=off,vmgenid=off");
    *xml = sb_domain_write(domain);
    return command->error.code ? sb_fail_with(self->error, &command->error) : 0;
}

static int folder_make(start *self)
{
    SB_AUTO_FREE char *path = strdup(self->domain.folder);
    if (!path)
        return sb_fail_memory(self->error);
    for (char *end = path; (end = strchr(end + 1, '/')) && end[strspn(end, "/")]; *end = '/') {
        *end = '\0';
        mkdir(path, FOLDER_MODE);
    }
    if (mkdir(path, FOLDER_MODE) != 0) {
        int code = sb_fail_errno(self->error, "cannot make %s for the domain's disks", path);
        sb_error_suffix(self->error, "; name a new folder with --folder");
        return code;
    }
    self->has_folder = true;
    if (chmod(path, FOLDER_MODE) != 0 || mkdir(path_of(self, BOOT_FOLDER), FOLDER_MODE) != 0 ||
        chmod(path_of(self, BOOT_FOLDER), FOLDER_MODE) != 0)
        return sb_fail_errno(self->error, "cannot write to %s", path);
    return 0;
}

static int files_write(start *self, const char *xml)
{
    const sb_domain *domain = &self->domain;
    SB_TRY(folder_make(self));
    for (size_t i = 0; i < domain->files.count; i++) {
        const sb_domain_file *file = &domain->files.items[i];
        const sbckpt_volume *volume;
        SB_TRY(
            sbckpt_snapshot_find_volume(self->job->checkpoint, file->volume, &volume, self->error));
        SB_TRY(sb_transfer_to_path(&self->out, volume, path_of(self, file->name), file->format));
        if (file->is_firmware && chmod(path_of(self, file->name), 0644) != 0)
            return sb_fail_errno(self->error, "cannot write to %s", domain->folder);
    }
    rmdir(path_of(self, BOOT_FOLDER)); /* if it is empty */
    SB_AUTO_CLOSE int fd =
        open(path_of(self, XML_FILE), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || dprintf(fd, "%s", xml) < 0)
        return sb_fail_errno(self->error, "cannot write to %s", domain->folder);
    return 0;
}

static int checkpoint_load(start *self)
{
    const sbckpt_job *job = self->job;
    const char *request = sb_command_text(
        &self->domain.command,
        "{\"execute\": \"sbckpt-load\", \"arguments\": {\"id\": \"%s\", \"keep-vmgenid\": %s, "
        "\"files-are-loaded\": true}}",
        job->id, job->options.keep_vmgenid ? "true" : "false");
    SB_AUTO_FREE char *output = NULL;
    SB_TRY(SB_VIRSH(&output, self->error, "qemu-monitor-command", "--domain", self->domain.name,
                    "--cmd", request));
    json_auto_t *reply = json_loads(output, JSON_DISABLE_EOF_CHECK, NULL);
    const char *cause = json_string_value(json_object_get(json_object_get(reply, "error"), "desc"));
    if (json_object_get(reply, "return"))
        return 0;
    return sb_fail(self->error, -ENOEXEC, "%s", cause ? cause : "QEMU's answer makes no sense");
}

static int domain_start(start *self, const char *xml)
{
    const char *name = self->domain.name;
    if (SB_VIRSH(NULL, NULL, "domuuid", "--domain", name) == 0)
        return sb_fail(self->error, -EEXIST, "libvirt has a domain %s already", name);
    SB_TRY(files_write(self, xml));
    SB_TRY(SB_VIRSH(NULL, self->error, "define", "--file", path_of(self, XML_FILE)));
    self->is_defined = true;
    unlink(path_of(self, XML_FILE));
    SB_TRY(SB_VIRSH(NULL, self->error, "start", "--paused", "--domain", name));
    SB_TRY(checkpoint_load(self));
    SB_TRY(sb_task_check(&self->out.task));
    return SB_VIRSH(NULL, self->error, "resume", "--domain", name);
}

/* virsh would take a number for the id of some other domain. */
static int request_check(const sbckpt_job_options *options, const char *name, sbckpt_error *error)
{
    if (name[strspn(name, "0123456789")] == '\0' || *name == '-' || *name == '.' ||
        strchr(name, '/'))
        return sb_fail(
            error, -EINVAL,
            "\"%s\" cannot name a domain: it is a number, starts with - or ., or has a /", name);
    if (options->until || options->duration_ns || options->load || options->rate_bytes ||
        options->member || options->step_clock)
        return sb_fail(error, -EINVAL,
                       "--libvirt cannot go with --until, --exact, --load, --rate, --member or "
                       "--step-clock");
    return 0;
}

int sbckpt_job_start_domain(sbckpt_job *job, sbckpt_store *store, const char *name,
                            const char *folder, char **xml, sbckpt_error *error)
{
    const sbckpt_job_options *options = &job->options;
    char group[SBCKPT_ID_BYTES], program[SBCKPT_PATH_BYTES], emulator[PATH_MAX];
    SB_TRY(request_check(options, name, error));
    SB_TRY(sb_job_open_checkpoint(job, store, group, error));
    SB_TRY(series_check(job, store, error));
    SB_TRY(sb_job_find_qemu(options->task, program, error));
    if (!realpath(program, emulator))
        return sb_fail_errno(error, "cannot find %s", program);

    SB_CLEANUP(start_free)
    start self = {{.name = name,
                   .emulator = emulator,
                   .location = sbckpt_store_get_info(store)->location,
                   .user = options->user},
                  job,
                  .error = error};
    sb_command_open(&self.domain.command, job->checkpoint, options->argument_count,
                    options->arguments);
    const char *drawn;
    SB_TRY(sb_export_begin(&self.out, &SBCKPT_INIT(sbckpt_export_options, .task = options->task),
                           error));
    SB_TRY(folder_choose(&self, folder));
    SB_TRY(xml_draw(&self, &drawn));
    int result = options->dry_run ? 0 : domain_start(&self, drawn);
    if (result != 0)
        start_undo(&self);
    else if (xml && !(*xml = strdup(drawn)))
        result = sb_fail_memory(error);
    return result;
}
