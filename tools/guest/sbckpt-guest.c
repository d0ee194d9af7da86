/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Runs in a Linux guest, and asks the host for a snapshot. One file, which needs only libc. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <glob.h>
#include <linux/fs.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define PORTS "/sys/class/virtio-ports/"
#define PORT_NAME "sbckpt\n"
#define FREEZES_MAX 32
#define REPLY_BYTES 512
#define CONNECT_MS 500

enum {
    EXIT_USAGE = 2,
    EXIT_LATER = 3,
    EXIT_UNAVAILABLE = 4
};

static const char usage[] =
    "Usage: sbckpt-guest checkpoint|disks|wait|status [OPTION...]\n"
    "\n"
    "Asks the host for a snapshot of this guest, and prints its id, whether it is\n"
    "stable, and whether this is the original or a restored copy.\n"
    "\n"
    "  checkpoint    save memory, devices and disks\n"
    "  disks         sync the file systems, and save the disks alone\n"
    "  wait          wait until the last snapshot is stable\n"
    "  status        describe the last snapshot\n"
    "\n"
    "  --no-wait     return once the snapshot is captured, before it is stable\n"
    "  --freeze DIR  with disks: freeze this file system meanwhile (may be repeated)\n"
    "  --port FILE   the port's device (default: the one named sbckpt)\n"
    "  --help        show this\n"
    "\n"
    "Exit status: 0 done, 1 failed, 2 usage, 3 try again later, 4 not offered.\n";

typedef struct job {
    const char *verb, *port_path;
    bool waits;
    const char *freezes[FREEZES_MAX];
    int freeze_count;

    int port, signals;
    int frozen[FREEZES_MAX], frozen_count;
    char reply[REPLY_BYTES];
} job;

static bool is(const job *self, const char *verb)
{
    return strcmp(self->verb, verb) == 0;
}

static void arguments_parse(job *self, int argc, char **argv)
{
    static const struct option options[] = {{"no-wait", no_argument, NULL, 'n'},
                                            {"freeze", required_argument, NULL, 'f'},
                                            {"port", required_argument, NULL, 'p'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'n')
            self->waits = false;
        else if (option == 'p')
            self->port_path = optarg;
        else if (option == 'f' && self->freeze_count < FREEZES_MAX)
            self->freezes[self->freeze_count++] = optarg;
        else if (option == 'f')
            errx(EXIT_USAGE, "at most %d file systems can be frozen", FREEZES_MAX);
        else
            exit(option == 'h' ? fputs(usage, stdout) < 0 : EXIT_USAGE);
    }
    self->verb = optind + 1 == argc ? argv[optind] : "";
    bool saves = is(self, "checkpoint") || is(self, "disks");
    if (!saves && !is(self, "wait") && !is(self, "status"))
        errx(EXIT_USAGE, "say checkpoint, disks, wait or status (see --help)");
    if (!saves && !self->waits)
        errx(EXIT_USAGE, "--no-wait goes with checkpoint or disks");
    if (!is(self, "disks") && self->freeze_count > 0)
        errx(EXIT_USAGE, "--freeze goes with disks; a checkpoint needs none");
}

static bool has_our_name(const char *path)
{
    char name[sizeof(PORT_NAME) + 1] = "";
    FILE *file = fopen(path, "re");
    bool matches = file && fgets(name, sizeof(name), file) && strcmp(name, PORT_NAME) == 0;
    if (file)
        fclose(file);
    return matches;
}

/* Through sysfs, since a small guest has no udev to make /dev/virtio-ports. */
static const char *port_find(void)
{
    static char path[64];
    glob_t found = {0};
    glob(PORTS "*/name", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *device = found.gl_pathv[i] + strlen(PORTS);
        if (has_our_name(found.gl_pathv[i]))
            snprintf(path, sizeof(path), "/dev/%.*s", (int)strcspn(device, "/"), device);
    }
    globfree(&found);
    if (!*path)
        errx(EXIT_UNAVAILABLE, "there is no port named sbckpt: QEMU needs -device virtio-serial "
                               "-device sbckpt-port, and this guest the module virtio_console");
    return path;
}

/* A write would wait for ever if it is not. At boot, that news comes just after the port's name. */
static bool host_is_connected(int port)
{
    for (int waited_ms = 0; waited_ms < CONNECT_MS; waited_ms++) {
        struct pollfd state = {.fd = port};
        if (poll(&state, 1, 0) == 0)
            return true;
        usleep(1000);
    }
    return false;
}

static void port_open(job *self)
{
    const char *path = self->port_path ? self->port_path : port_find();
    self->port = open(path, O_RDWR | O_CLOEXEC);
    if (self->port < 0 && errno == EBUSY)
        errx(EXIT_LATER, "another process has %s open", path);
    if (self->port < 0)
        err(EXIT_FAILURE, "cannot open %s", path);
    if (!host_is_connected(self->port))
        errx(EXIT_UNAVAILABLE, "the host is not connected to %s", path);
}

/* Returns 0, or an errno value. It prints nothing, since that may go to a frozen file. */
static int port_ask(job *self, const char *verb, bool waits)
{
    if (dprintf(self->port, "%s%s\n", verb, waits ? "" : " nowait") < 0)
        return errno;
    struct pollfd fds[] = {{self->port, POLLIN, 0}, {self->signals, POLLIN, 0}};
    for (size_t length = 0; length == 0 || self->reply[length - 1] != '\n';) {
        if (poll(fds, 2, -1) < 0)
            return errno;
        if (fds[1].revents)
            return EINTR;
        ssize_t got = read(self->port, self->reply + length, sizeof(self->reply) - 1 - length);
        if (got <= 0)
            return got < 0 ? errno : EPIPE;
        length += (size_t)got;
        self->reply[length] = '\0';
    }
    return 0;
}

static void thaw(job *self)
{
    while (self->frozen_count > 0)
        if (ioctl(self->frozen[--self->frozen_count], FITHAW, 0) < 0)
            warn("cannot thaw %s", self->freezes[self->frozen_count]);
}

static void freeze(job *self)
{
    for (int i = 0; i < self->freeze_count; i++) {
        self->frozen[i] = open(self->freezes[i], O_RDONLY | O_CLOEXEC);
        if (self->frozen[i] < 0)
            err(EXIT_FAILURE, "cannot open %s", self->freezes[i]);
    }
    for (; self->frozen_count < self->freeze_count; self->frozen_count++) {
        if (ioctl(self->frozen[self->frozen_count], FIFREEZE, 0) < 0) {
            int number = errno;
            const char *path = self->freezes[self->frozen_count];
            thaw(self);
            errx(EXIT_FAILURE, "cannot freeze %s: %s", path, strerror(number));
        }
    }
}

/* The freeze lasts until the capture, not until the store has it. Signals wait for the thaw. */
static int ask_frozen(job *self)
{
    sigset_t all, ending, before;
    sigfillset(&all);
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &all, &before);
    self->signals = signalfd(-1, &ending, SFD_CLOEXEC);
    freeze(self);
    int number = port_ask(self, self->verb, false);
    thaw(self);
    sigprocmask(SIG_SETMASK, &before, NULL);
    bool is_captured = number == 0 && strncmp(self->reply, "ok ", strlen("ok ")) == 0;
    return is_captured && self->waits ? port_ask(self, "wait", true) : number;
}

static int reply_report(char *reply)
{
    const char *result = strsep(&reply, " ");
    if (reply && strcmp(result, "ok") == 0)
        return fputs(reply, stdout) < 0 || fflush(stdout) != 0;
    const char *code = strsep(&reply, " ");
    if (!code || !reply || strcmp(result, "error") != 0)
        errx(EXIT_FAILURE, "the host's reply makes no sense");
    warnx("%s", strsep(&reply, "\n"));
    if (strcmp(code, "later") == 0)
        return EXIT_LATER;
    return strcmp(code, "unavailable") == 0 ? EXIT_UNAVAILABLE : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    job self = {.waits = true, .signals = -1};
    arguments_parse(&self, argc, argv);
    port_open(&self);
    if (is(&self, "disks"))
        sync();
    int number = self.freeze_count > 0 ? ask_frozen(&self) : port_ask(&self, self.verb, self.waits);
    if (number == EPIPE)
        errx(EXIT_UNAVAILABLE, "the host has left the port");
    if (number != 0)
        errx(EXIT_FAILURE, "no reply from the host: %s", strerror(number));
    return reply_report(self.reply);
}
