#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <slurm/spank.h>

SPANK_PLUGIN(tracer, 1);

static char line[8192], history[512];

static void note(const char *format, ...)
{
    va_list rest;
    va_start(rest, format);
    vsnprintf(line + strlen(line), sizeof line - strlen(line), format, rest);
    va_end(rest);
}

static int take(int value, const char *argument, int remote)
{
    char *end = history + strlen(history);
    snprintf(end, history + sizeof history - end, "%d(%.9s,%d)", value, argument ?: "null", remote);
    return 0;
}

static struct spank_option word = { "trace-word", "word", "any word", 1, 1, take };
static struct spank_option unused = { "trace-unused", NULL, "never given", 0, 2, take };
struct spank_option spank_options[] = {
    { "trace-flag", NULL, "a flag", 0, 3, take }, SPANK_OPTIONS_TABLE_END
};

#define ITEM(item, type, format, ...) do {                                  \
    type value = 0;                                                         \
    int result = spank_get_item(spank, item, ##__VA_ARGS__, &value);        \
    note(" " #item "=%d:" format, result, value);                           \
} while (0)
#define WORD(item, ...) ITEM(item, uint32_t, "%u", ##__VA_ARGS__)
#define TEXT(item) do {                                                     \
    char *value = "";                                                       \
    int result = spank_get_item(spank, item, &value);                       \
    note(" " #item "=%d:%s", result, value);                                \
} while (0)

static void note_items(spank_t spank, int in_task)
{
    WORD(S_JOB_UID); WORD(S_JOB_GID); WORD(S_JOB_ID); WORD(S_JOB_STEPID); WORD(S_JOB_NNODES);
    WORD(S_JOB_NODEID); WORD(S_JOB_LOCAL_TASK_COUNT); WORD(S_JOB_TOTAL_TASK_COUNT);
    WORD(S_TASK_ID); WORD(S_TASK_GLOBAL_ID); WORD(S_TASK_EXIT_STATUS); WORD(S_STEP_CPUS_PER_TASK);
    WORD(S_SLURM_RESTART_COUNT); WORD(S_JOB_ARRAY_ID); WORD(S_JOB_ARRAY_TASK_ID); WORD(99);
    WORD(S_JOB_LOCAL_TO_GLOBAL_ID, 0); WORD(S_JOB_LOCAL_TO_GLOBAL_ID, 50);
    WORD(S_JOB_GLOBAL_TO_LOCAL_ID, 2); WORD(S_JOB_GLOBAL_TO_LOCAL_ID, 50);
    ITEM(S_JOB_NCPUS, uint16_t, "%u");
    ITEM(S_JOB_ALLOC_MEM, uint64_t, "%lu"); ITEM(S_STEP_ALLOC_MEM, uint64_t, "%lu");
    TEXT(S_JOB_ALLOC_CORES); TEXT(S_STEP_ALLOC_CORES); TEXT(S_SLURM_VERSION);
    TEXT(S_SLURM_VERSION_MAJOR); TEXT(S_SLURM_VERSION_MINOR); TEXT(S_SLURM_VERSION_MICRO);

    pid_t pid = 1;
    int count = 0, result = spank_get_item(spank, S_TASK_PID, &pid);
    note(" S_TASK_PID=%d:%d", result, !in_task && pid > 1);
    WORD(S_JOB_PID_TO_GLOBAL_ID, pid ?: 1); WORD(S_JOB_PID_TO_LOCAL_ID, pid ?: 1);

    gid_t *groups;
    note(" groups=%d", spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &count));
    for (int place = 0; place < count; place++)
        note(",%u", groups[place]);
    char **texts = NULL;
    count = 0;
    note(" argv=%d", spank_get_item(spank, S_JOB_ARGV, &count, &texts));
    for (int place = 0; place < count; place++)
        note(",%s", texts[place]);
    texts = NULL;
    note(" env=%d", spank_get_item(spank, S_JOB_ENV, &texts));
    for (; texts && *texts; texts++)
        if (!strncmp(*texts, "TRACE_", 6))
            note(",%s", *texts);
}

static void note_calls(spank_t spank, const char *callback)
{
    char name[64], small[4] = "", *argument = NULL;
    sprintf(name, "TRACE_%s", callback);
    note(" setenv=%d", spank_setenv(spank, name, "set", 0));
    note(",%d", spank_setenv(spank, name, "again", 0));
    note(" unsetenv=%d", spank_unsetenv(spank, "DOOMED"));
    note(" getenv=%d", spank_getenv(spank, "HOME", small, sizeof small));
    note(",%s,%d", small, spank_getenv(spank, "ABSENT", small, sizeof small));
    /* In a script, stock crashes on these. */
    if (spank_context() != S_CTX_JOB_SCRIPT) {
        note(" control=%d", spank_job_control_getenv(spank, "A", small, sizeof small));
        note(",%d", spank_job_control_setenv(spank, "A", "b", 1));
        note(",%d", spank_job_control_unsetenv(spank, "A"));
    }
    note(" getopt=%d", spank_option_getopt(spank, &word, &argument));
    note(",%.9s,%d", argument ?: "null", spank_option_getopt(spank, &unused, NULL));
    note(" supported=%d,%d,%d", spank_symbol_supported("slurm_spank_task_exit"),
         spank_symbol_supported("other"), spank_symbol_supported(NULL));
    note(" remote=%d,%d", spank_remote(spank), spank_remote(NULL));
    for (int code = ESPANK_ERROR; code <= ESPANK_NOT_LOCAL; code++)
        note(" [%s]", spank_strerror(code));
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0)
    const char *wrapper[] = { "env", strcmp(callback, "task_init") ? "WRAP=inner" : "WRAP=outer" };
    note(" prepend=%d", spank_prepend_task_argv(spank, 2, wrapper));
#endif
}

static int trace(spank_t spank, const char *callback, int count, char **words)
{
    int in_task = !strncmp(callback, "task_init", 9), context = spank_context(), task = -1;
    int registered = spank_option_register(spank, &word) + spank_option_register(spank, &unused);
    if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR)
        return spank_job_control_setenv(spank, "FROM_CLIENT", "yes", 1);

    uint32_t step = 0, node = 0;
    spank_get_item(spank, S_JOB_STEPID, &step);
    spank_get_item(spank, S_JOB_NODEID, &node);
    spank_get_item(spank, S_TASK_ID, &task);
    line[0] = 0;
    note("%d/%d/%u %s %d", context, (int) step, node, callback, task);
    note(" ids=%d", getuid());
    /* Stock ends an extern step while another thread is acting as the user. */
    if (step != 0xfffffffc || strcmp(callback, "exit"))
        note(",%d,%d,%d user_groups=%d", geteuid(), getgid(), getegid(), group_member(2000));
    note(" words=%d,%s", count, words[count - 1]);
    note(" register=%d history=%s", registered, history);
    if (context == S_CTX_JOB_SCRIPT)
        note(" own_env=%s,%s", getenv("SPANK_FROM_CLIENT") ?: "", getenv("DOOMED") ?: "");
    if (in_task || !strcmp(callback, "user_init"))
        note(" cwd=%s", get_current_dir_name());
    note_items(spank, in_task);
    note_calls(spank, callback);
    note("\n");
    int file = open("/run/trace", O_WRONLY | O_APPEND);
    int failed = write(file, line, strlen(line)) < 0;
    close(file);

    if (!strcmp(callback, "task_init") || !strcmp(callback, "user_init")) {
        errno = ENOENT;
        slurm_error("%s says %d: %m", callback, 42);
        slurm_spank_log("%s is plain", callback);
        slurm_info("%s informs", callback);
        slurm_debug3("%s whispers", callback);
    }
    /* Tasks end in any order, so that leaves no mark. */
    if (strcmp(callback, "task_exit"))
        strncat(history, callback + strlen(callback) - 1, 2);
    else
        spank_unsetenv(spank, "TRACE_task_exit");
    return -failed;
}

#define TRACE(name) int slurm_spank_##name(spank_t spank, int count, char **words) \
    { return trace(spank, #name, count, words); }
TRACE(init) TRACE(init_post_opt) TRACE(user_init) TRACE(task_init_privileged) TRACE(task_post_fork)
TRACE(task_init) TRACE(task_exit) TRACE(exit) TRACE(slurmd_exit) TRACE(job_prolog) TRACE(job_epilog)
