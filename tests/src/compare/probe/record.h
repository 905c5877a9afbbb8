/* Records what the calling process can see, without changing any of it. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <termios.h>
#include <unistd.h>

/* Names and values, each ended by a NUL. */
static FILE *facts;
static char *recorded;
static size_t recorded_size;

__attribute__((format(printf, 2, 3)))
static void fact(const char *name, const char *format, ...)
{
    va_list rest;
    va_start(rest, format);
    fprintf(facts, "%s%c", name, 0);
    vfprintf(facts, format, rest);
    fputc(0, facts);
    va_end(rest);
}

/* Each call of these two overwrites the last one's result. */
__attribute__((format(printf, 1, 2)))
static const char *text_of(const char *format, ...)
{
    static char text[1 << 16];
    char path[4096];
    va_list rest;
    va_start(rest, format);
    vsnprintf(path, sizeof path, format, rest);
    va_end(rest);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = 0, got;
    while (file >= 0 && (got = read(file, text + size, sizeof text - 1 - size)) > 0)
        size += got;
    text[size] = 0;
    if (file >= 0)
        close(file);
    return text;
}

static const char *target_of(const char *link)
{
    static char target[4096];
    ssize_t size = readlink(link, target, sizeof target - 1);
    target[size < 0 ? 0 : size] = 0;
    return target;
}

/* Whether /probe/orders has this line. */
static int ordered(const char *order)
{
    char line[64];
    snprintf(line, sizeof line, "\n%s\n", order);
    return strstr(text_of("/probe/orders"), line) != NULL;
}

static void linger_if_ordered(const char *kind)
{
    char order[48];
    snprintf(order, sizeof order, "%s is late", kind);
    if (ordered(order))
        sleep(1);
}

static void note_variables(const char *prefix, char **variables)
{
    for (; variables && *variables; variables++) {
        char name[256];
        int length = strcspn(*variables, "=");
        snprintf(name, sizeof name, "%s%.*s", prefix, length, *variables);
        fact(name, "%s", (*variables)[length] ? *variables + length + 1 : "(no value)");
    }
}

static void note_descriptors(void)
{
    DIR *list = opendir("/proc/self/fd");
    /* A process that has changed its ids may not list its own. */
    for (int number = 0; number < 256; number++) {
        char name[32], link[32];
        struct stat file;
        if ((list && number == dirfd(list)) || fstat(number, &file))
            continue;
        sprintf(name, "fd %d", number);
        sprintf(link, "/proc/self/fd/%d", number);
        int flags = fcntl(number, F_GETFL);
        fact(name, "%s %d:%d %o %s%s%s%s", target_of(link), file.st_uid, file.st_gid, file.st_mode,
             (const char *[]) { "r", "w", "rw", "" }[flags & O_ACCMODE],
             flags & O_APPEND ? " append" : "", flags & O_NONBLOCK ? " nonblock" : "",
             fcntl(number, F_GETFD) & FD_CLOEXEC ? " cloexec" : "");
    }
    if (list)
        closedir(list);
    struct termios modes;
    struct winsize size;
    if (!tcgetattr(0, &modes) && !ioctl(0, TIOCGWINSZ, &size))
        fact("terminal", "%dx%d %x %x %x %x foreground=%d", size.ws_row, size.ws_col, modes.c_iflag,
             modes.c_oflag, modes.c_cflag, modes.c_lflag, tcgetpgrp(0) == getpgrp());
}

static void note_cgroups(void)
{
    static const char *limits[] = {
        "cpuset.cpus", "cpuset.mems", "memory.limit_in_bytes", "memory.soft_limit_in_bytes",
        "memory.memsw.limit_in_bytes", "memory.swappiness", "memory.max", "memory.high",
        "memory.swap.max", "memory.oom.group",
    };
    char *groups = strdup(text_of("/proc/self/cgroup")), *rest = groups, *line, name[4200];
    while ((line = strsep(&rest, "\n")) && strsep(&line, ":") && line) {
        const char *controller = strsep(&line, ":");
        snprintf(name, sizeof name, "cgroup %s", *controller ? controller : "v2");
        fact(name, "%s", line);
        for (char *end = line + strlen(line); end && end > line + 1; end = strrchr(line, '/')) {
            *end = 0;
            snprintf(name, sizeof name, "limits of %s:%s", controller, line);
            fact(name, "%s", "");
            for (size_t limit = 0; limit < sizeof limits / sizeof *limits; limit++) {
                if (*controller && strncmp(controller, limits[limit], 6))
                    continue;
                const char *value = text_of("/sys/fs/cgroup/%s%s/%s", controller, line, limits[limit]);
                if (*value)
                    fact(name, "%s=%s", limits[limit], value);
            }
        }
    }
    free(groups);
    for (int gpu = 0; gpu < 4; gpu++) {
        sprintf(name, "/dev/nvidia%d", gpu);
        int device = open(name, O_RDONLY | O_CLOEXEC);
        if (device >= 0 || errno != ENOENT)
            fact(name, "%s", device < 0 ? "denied" : "opens");
        if (device >= 0)
            close(device);
    }
}

static void note_ancestors(void)
{
    char names[4096] = "";
    int pid = getppid();
    for (int depth = 0; pid > 1 && depth < 16; depth++) {
        const char *stat = text_of("/proc/%d/stat", pid), *start = strchr(stat, '('), *end = strrchr(stat, ')');
        if (!start || !end)
            break;
        sprintf(names + strlen(names), "%s%.*s", depth ? " < " : "", (int) (end - start - 1), start + 1);
        pid = atoi(end + 4);
    }
    fact("ancestors", "%s", names);
    fact("parent's title", "%s", getppid() > 1 ? text_of("/proc/%d/cmdline", getppid()) : "");
}

/* In a thread, because asking for a session keyring gives the caller one. */
static void *note_keyrings(void *unused)
{
    static const char *names[] = { "thread keyring", "process keyring", "session keyring", "user keyring" };
    for (int ring = 0; ring < 4; ring++) {
        char text[256] = "none";
        syscall(SYS_keyctl, KEYCTL_DESCRIBE, KEY_SPEC_THREAD_KEYRING - ring, text, sizeof text);
        fact(names[ring], "%s", text);
    }
    return unused;
}

static void begin_record(void)
{
    facts = open_memstream(&recorded, &recorded_size);
    fact("pid", "%d", getpid());
    note_descriptors();
    fact("status", "%s", text_of("/proc/thread-self/status"));
    fact("limits", "%s", text_of("/proc/self/limits"));
    fact("mounts", "%s", text_of("/proc/thread-self/mountinfo"));
    fact("oom_score_adj", "%s", text_of("/proc/self/oom_score_adj"));
    fact("loginuid", "%s", text_of("/proc/self/loginuid"));
    note_variables("$", environ);
    note_cgroups();
    note_ancestors();
    pthread_t thread;
    if (!pthread_create(&thread, NULL, note_keyrings, NULL))
        pthread_join(thread, NULL);

    char directory[4096] = "";
    struct stat root;
    fact("directory", "%s", getcwd(directory, sizeof directory) ?: "(none)");
    fact("root", "%s", stat("/probe", &root) ? "another" : "the node's");
    int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
    fact("leads", "group=%d session=%d terminal=%d", getpgrp() == getpid(), getsid(0) == getpid(), terminal >= 0);
    if (terminal >= 0)
        close(terminal);
    int death = 0, reaper = 0, policy = -1;
    unsigned long nodes[16] = { 0 };
    prctl(PR_GET_PDEATHSIG, &death);
    prctl(PR_GET_CHILD_SUBREAPER, &reaper);
    syscall(SYS_get_mempolicy, &policy, nodes, 8 * sizeof nodes, NULL, 0);
    fact("memory policy", "%d %lx", policy, nodes[0]);
    fact("scheduling", "policy=%d nice=%d io=%ld slack=%d", sched_getscheduler(0), getpriority(PRIO_PROCESS, 0),
         syscall(SYS_ioprio_get, 1, 0), prctl(PR_GET_TIMERSLACK));
    fact("parent death signal", "%d", death);
    fact("subreaper", "%d", reaper);
    fact("dumpable", "%d", prctl(PR_GET_DUMPABLE));
    fact("securebits", "%d", prctl(PR_GET_SECUREBITS));
    fact("personality", "%x", personality(0xffffffff));
}

static void append(const char *path, const char *text, size_t size)
{
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0 || write(file, text, size) != (ssize_t) size)
        abort();
    close(file);
}

/* Each node has a domain name of its own, which no process can lose. */
static const char *node(void)
{
    static struct utsname names;
    uname(&names);
    return names.domainname;
}

/* Not every release tells a batch script and salloc's shell apart by their variables. */
static const char *step_name(unsigned number)
{
    static char name[16];
    sprintf(name, "%u", number);
    return (int) number >= 0 ? name : (int) number == -4 ? "extern" : "shell";
}

/* One write, so that the file also has the records in order. */
static void end_record(const char *place)
{
    fact("place", "%s", place);
    fclose(facts);
    append("/records/all", recorded, recorded_size);
    free(recorded);
}
