#define _GNU_SOURCE
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <slurm/spank.h>

SPANK_PLUGIN(preparer, 1);

enum { JOIN_SESSION_KEYRING = 1, SESSION_KEYRING = -3 };

/* A private /tmp, a token, one variable set and one unset. With an argument, that directory becomes the root. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **words)
{
    if (!spank_remote(spank))
        return 0;
    syscall(SYS_keyctl, JOIN_SESSION_KEYRING, NULL);
    syscall(SYS_add_key, "user", "site-token", "x", 1, SESSION_KEYRING);
    int failed = unshare(CLONE_NEWNS) || mount("", "/", "", MS_REC | MS_SLAVE, "")
        || mount("/var/private", "/tmp", "", MS_BIND, "") || (count && chroot(words[0]))
        || spank_unsetenv(spank, "UNPREPARED")
        || spank_setenv(spank, "PREPARED", "yes", 1) || setenv("PREPARED", "yes", 1);
    return -failed;
}

static int run(spank_t spank, const char *callback)
{
    char command[128];
    uint32_t step = 0;
    spank_get_item(spank, S_JOB_STEPID, &step);
    sprintf(command, "/opt/callback %s %d", callback, (int) step);
    return spank_remote(spank) && system(command) ? -1 : 0;
}

int slurm_spank_task_exit(spank_t spank, int count, char **words) { return run(spank, "task_exit"); }
int slurm_spank_exit(spank_t spank, int count, char **words) { return run(spank, "exit"); }
