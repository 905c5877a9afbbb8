/* A SPANK plugin that records each of its callbacks on a node. With `acts` it changes the job too. */
#include "record.h"
#include <slurm/spank.h>
#include <stdint.h>

SPANK_PLUGIN(probe, 1);

static char given[64];

static int take(int value, const char *argument, int remote)
{
    snprintf(given, sizeof given, "%d %s %d", value, argument, remote);
    return 0;
}

static struct spank_option option = { "probe", "word", "any word", 1, 1, take };

#define ITEM(item, type, format, zero) do {                                 \
    type value = zero;                                                      \
    int result = spank_get_item(spank, item, &value);                       \
    fact(#item, "%d " format, result, value);                               \
} while (0)

static void note_items(spank_t spank)
{
#define WORD(item) ITEM(item, uint32_t, "%u", 0)
    WORD(S_JOB_UID); WORD(S_JOB_GID); WORD(S_JOB_NNODES); WORD(S_JOB_NODEID); WORD(S_JOB_LOCAL_TASK_COUNT);
    WORD(S_JOB_TOTAL_TASK_COUNT); WORD(S_TASK_ID); WORD(S_TASK_EXIT_STATUS); WORD(S_STEP_CPUS_PER_TASK);
    WORD(S_SLURM_RESTART_COUNT); WORD(S_JOB_ARRAY_ID); WORD(S_JOB_ARRAY_TASK_ID);
    ITEM(S_JOB_NCPUS, uint16_t, "%u", 0);
    ITEM(S_JOB_ALLOC_MEM, uint64_t, "%lu", 0); ITEM(S_STEP_ALLOC_MEM, uint64_t, "%lu", 0);
    ITEM(S_JOB_ALLOC_CORES, char *, "%s", ""); ITEM(S_STEP_ALLOC_CORES, char *, "%s", "");
    char **texts = NULL;
    int count = 0;
    spank_get_item(spank, S_JOB_ARGV, &count, &texts);
    for (int word = 0; word < count; word++)
        fact("S_JOB_ARGV", "%s", texts[word]);
    if (!spank_get_item(spank, S_JOB_ENV, &texts))
        note_variables("job's $", texts);
    fact("option", "%s", given);
}

static void act(spank_t spank, const char *callback)
{
    char name[64];
    snprintf(name, sizeof name, "SET_IN_%s", callback);
    if (strcmp(callback, "task_exit") && strcmp(callback, "task_post_fork"))
        spank_setenv(spank, name, "yes", 1);
    if (!strcmp(callback, "init_post_opt"))
        setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit) { 4321, 4321 });
    if (!strcmp(callback, "user_init")) {
        spank_unsetenv(spank, "DOOMED");
        slurm_error("%s complains", callback);
    }
    if (!strcmp(callback, "task_init")) {
        setpriority(PRIO_PROCESS, 0, 9);
        slurm_spank_log("%s remarks", callback);
    }
}

static int record(spank_t spank, const char *callback, int count)
{
    int context = spank_context();
    if (!strcmp(callback, "init"))
        spank_option_register(spank, &option);
    if (context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR)
        return count ? spank_job_control_setenv(spank, "FROM_CLIENT", "yes", 1) : 0;

    char place[256];
    const char *where = context == S_CTX_SLURMD ? "slurmd" : context == S_CTX_REMOTE ? "step" : "script";
    int length = sprintf(place, "spank:%s:%s %s", where, callback, node());
    uint32_t number;
    if (context != S_CTX_SLURMD && !spank_get_item(spank, S_JOB_ID, &number))
        length += sprintf(place + length, " job %u", number);
    if (context == S_CTX_REMOTE && !spank_get_item(spank, S_JOB_STEPID, &number))
        length += sprintf(place + length, " step %s", step_name(number));
    if (context == S_CTX_REMOTE && !spank_get_item(spank, S_TASK_GLOBAL_ID, &number))
        sprintf(place + length, " rank %d", (int) number);
    if (context == S_CTX_REMOTE)
        linger_if_ordered(callback);
    begin_record();
    note_items(spank);
    end_record(place);
    if (count && context == S_CTX_REMOTE)
        act(spank, callback);
    return !strcmp(callback, "task_init") && ordered("plugin fails") ? -1 : 0;
}

#define RECORD(name) int slurm_spank_##name(spank_t spank, int count, char **words) \
    { (void) words; return record(spank, #name, count); }
RECORD(init) RECORD(init_post_opt) RECORD(user_init) RECORD(task_init_privileged) RECORD(task_post_fork)
RECORD(task_init) RECORD(task_exit) RECORD(exit) RECORD(slurmd_exit) RECORD(job_prolog) RECORD(job_epilog)
