#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <slurm/spank.h>

#ifdef BUILT_FOR
#undef SLURM_VERSION_NUMBER
#define SLURM_VERSION_NUMBER BUILT_FOR
#endif
#define DECLARE(name) SPANK_PLUGIN(name, 1)
DECLARE(NAME);

int slurm_no_such_function(void);

static const char *context(spank_t spank)
{
    uint32_t step = 0;
    spank_get_item(spank, S_JOB_STEPID, &step);
    switch (spank_context()) {
    case S_CTX_SLURMD: return "slurmd";
    case S_CTX_JOB_SCRIPT: return "script";
    case S_CTX_REMOTE: return step == 0xfffffffb ? "batch" : step == 0xfffffffc ? "extern" : "step";
    default: return "client";
    }
}

static int act(spank_t spank, const char *callback)
{
    char here[64], order[128] = "";
    int length = sprintf(here, "%s:%s ", context(spank), callback);
    FILE *file = fopen("/run/act", "r");
    if (!file)
        return 0;
    int ordered = fgets(order, sizeof order, file) && !strncmp(order, here, length);
    fclose(file);
    if (!ordered)
        return 0;
    slurm_info("acting in %s", here);
    switch (order[length]) {
    case 'a': abort();
    case 'h': for (;;) pause();
    case 'm': return slurm_no_such_function();
    }
    int result = 0, sign = order[length] == '-' ? -1 : 1;
    for (char *digit = order + length + (sign < 0); *digit >= '0'; digit++)
        result = result * 10 + *digit - '0';
    return sign * result;
}

#define ACT(name) \
    int slurm_spank_##name(spank_t spank, int count, char **words) { return act(spank, #name); }
ACT(init) ACT(init_post_opt) ACT(user_init) ACT(task_init_privileged) ACT(task_post_fork)
ACT(task_init) ACT(task_exit) ACT(exit) ACT(slurmd_exit) ACT(job_prolog) ACT(job_epilog)
