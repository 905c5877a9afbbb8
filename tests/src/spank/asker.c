/* Uses libslurm as tunnel and X11 plugins do: without starting it. */

#define SLURM_BACKWARD_COMPAT

#include <stdio.h>
#include <stdlib.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>

#ifdef BUILT_FOR
#undef SLURM_VERSION_NUMBER
#define SLURM_VERSION_NUMBER BUILT_FOR
#endif
SPANK_PLUGIN(asker, 1);

/* Slurm installs no header for these. */
char *slurm_xstrdup_printf(const char *format, ...);
void slurm_xfree(void **pointer);
int error(const char *format, ...);

static int ask(spank_t spank, const char *callback)
{
    uint32_t id;
    job_info_msg_t *jobs;
    if (spank_context() == S_CTX_LOCAL)
        return 0;
    if (spank_get_item(spank, S_JOB_ID, &id))
        return -1;
    if (slurm_load_job(&jobs, id, 0))
        return error("%s cannot ask: %m", callback);
    void *nodes = slurm_hostlist_create(jobs->job_array[0].nodes);
    char *first = slurm_hostlist_shift(nodes);
    char *line = slurm_xstrdup_printf("%s %s %s\n", callback, jobs->job_array[0].name, first);
    FILE *trace = fopen("/run/trace", "a");
    fputs(line, trace);
    fclose(trace);
    slurm_xfree((void **)&line);
    free(first);
    slurm_hostlist_destroy(nodes);
    slurm_free_job_info_msg(jobs);
    error("%s has asked: %s", callback, slurm_strerror(ESLURM_INVALID_JOB_ID));
    return 0;
}

#define ASK(name) \
    int slurm_spank_##name(spank_t spank, int count, char **words) { return ask(spank, #name); }
ASK(init_post_opt)
/* From 24.11, these crash or hang on a stock node. */
#ifdef BEYOND_STOCK
ASK(job_prolog) ASK(user_init) ASK(task_init)
#endif
