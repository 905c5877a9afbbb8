/* A task, batch script, prolog or epilog, by the name that it is run under. */
#include "record.h"

static char place[256];

static const char *variable(const char *name, const char *otherwise)
{
    return getenv(name) ?: otherwise;
}

static void note_streams(void)
{
    static const char *names[] = { "/dev/stdin", "/dev/stdout", "/dev/stderr" };
    for (int stream = 0; stream < 3; stream++) {
        int again = open(names[stream], (stream ? O_WRONLY | O_APPEND : O_RDONLY) | O_NONBLOCK | O_NOCTTY);
        fact(names[stream], "%s", again < 0 ? strerror(errno) : "opens");
        if (again >= 0)
            close(again);
    }
}

/* The X11 authority file, and its entries for this display. Other nodes may share the file. */
static void note_authority(void)
{
    const char *display = strchr(variable("DISPLAY", ""), ':');
    if (!display)
        return;
    FILE *file = fopen(variable("XAUTHORITY", "/home/alice/.Xauthority"), "re");
    struct stat status;
    if (!file || fstat(fileno(file), &status))
        return fact("authority file", "%s", strerror(errno));
    fact("authority file", "%d:%d %o", status.st_uid, status.st_gid, status.st_mode);
    for (unsigned char family[2]; fread(family, 2, 1, file);) {
        /* Host, display, method and cookie, each after two bytes of length. */
        char fields[4][256] = { "" }, cookie[512] = "";
        unsigned char length[2] = { 0 };
        for (int each = 0; each < 4 && fread(length, 2, 1, file); each++)
            length[1] = fread(fields[each], 1, length[1], file);
        for (int at = 0; at < length[1]; at++)
            sprintf(cookie + 2 * at, "%02hhx", fields[3][at]);
        if (atoi(fields[1]) == atoi(display + 1))
            fact("authority", "%d %s %s %s", family[0] << 8 | family[1], fields[0], fields[2], cookie);
    }
    fclose(file);
}

static void leave_files(const char *name)
{
    const char *directories[] = { "/tmp", "/dev/shm", "/var/tmp", variable("TMPDIR", "/tmp") };
    for (int each = 0; each < 4; each++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/left-by-%s", directories[each], name);
        int file = open(path, O_WRONLY | O_CREAT, 0666);
        if (file >= 0)
            close(file);
    }
}

static void say(const char *file, const char *what)
{
    char line[512];
    append(file, line, snprintf(line, sizeof line, "%s\t%s\n", place, what));
}

/* Returns once /records/go exists, unless a signal ends the process. */
static void wait_for_go(const sigset_t *noted, const char *go)
{
    int fatal = 0, last_round = 0;
    for (;;) {
        struct timespec pause = { 0, fatal || last_round ? 0 : 40000000 };
        int signal = sigtimedwait(noted, NULL, &pause);
        if (signal > 0) {
            say("/records/heard", strsignal(signal));
            if ((signal == SIGTERM || signal == SIGINT) && !ordered("stubborn"))
                fatal = signal;
        } else if (errno == EINTR) {
            continue;
        } else if (fatal) {
            sigprocmask(SIG_UNBLOCK, noted, NULL);
            raise(fatal);
        } else if (last_round) {
            return;
        } else {
            last_round = !access(go, F_OK);
        }
    }
}

static int work(const char *kind, const char *rank)
{
    sigset_t noted;
    sigemptyset(&noted);
    for (int *each = (int[]) { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGCONT, SIGTSTP, 0 }; *each; each++)
        sigaddset(&noted, *each);
    sigprocmask(SIG_BLOCK, &noted, NULL);
    int is_batch = !strcmp(kind, "batch"), is_first = !strcmp(rank, "0");
    char name[64];
    snprintf(name, sizeof name, "%s-%s", kind, rank);
    leave_files(name);
    dprintf(1, "%s writes to its output\n", name);
    dprintf(2, "%s writes to its errors\n", name);
    if (ordered("leave an orphan") && !fork()) {
        setsid();
        close(0), close(1), close(2);
        if (!fork())
            execl("/bin/sleep", "orphan", "600", NULL);
        _exit(0);
    }
    say("/records/up", is_batch ? "1" : variable("SLURM_STEP_NUM_TASKS", "1"));
    wait_for_go(&noted, !is_first && ordered("only the first goes") ? "/records/never" : "/records/go");

    if (is_first && ordered("use memory")) {
        volatile char *block = malloc(160 << 20);
        for (size_t at = 0; block && at < 160 << 20; at += 4096)
            block[at] = 1;
        say("/records/heard", "of no lack of memory");
        dprintf(1, "%s %s its memory\n", name, block ? "has used" : "was refused");
    }
    dprintf(1, "%s says its last words\n", name);
    if (ordered("crash"))
        raise(SIGSEGV);
    return ordered("fail") || (is_first && ordered("the first fails")) ? 3 : 0;
}

int main(int count, char **words)
{
    /* A file that was broadcast has another name. */
    const char *kind = strncmp(words[0], "/probe/", 7) ? "task" : words[0] + 7;
    const char *step = step_name(atoll(variable("SLURM_STEP_ID", "-5"))), *rank = variable("SLURM_PROCID", "0");
    int works = !strcmp(kind, "task") || !strcmp(kind, "batch"), is_of_task = works || strchr(kind, '-');
    int length = snprintf(place, sizeof place, "%s %s job %s", kind, node(), variable("SLURM_JOB_ID", "?"));
    if (is_of_task)
        snprintf(place + length, sizeof place - length, " step %s rank %s", step, rank);

    linger_if_ordered(kind);
    begin_record();
    for (int word = 0; word < count; word++)
        fact("arguments", "%s", words[word]);
    note_streams();
    if (works)
        note_authority();
    if (works && !isatty(0) && ordered("read")) {
        char input[256];
        size_t size = fread(input, 1, sizeof input, stdin);
        fact("input", "%.*s", (int) size, input);
    }
    end_record(place);

    if (!strcmp(kind, "batch") && !access("/probe/steps", F_OK))
        execl("/bin/sh", "sh", "/probe/steps", NULL);
    if (works)
        return work(kind, rank);
    if (is_of_task && strstr(kind, "prolog"))
        dprintf(1, "export FROM_%.4s = a b=c\nunset DOOMED\nprint %s prints\nno order\n", kind, kind);
    else
        dprintf(1, "%s writes to its output\n", kind);
    dprintf(2, "%s writes to its errors\n", kind);
    char order[64];
    snprintf(order, sizeof order, "%s fails", kind);
    return ordered(order) ? 4 : 0;
}
