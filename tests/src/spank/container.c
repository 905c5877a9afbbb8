#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <slurm/spank.h>

SPANK_PLUGIN(container, 1);

#define MUST(condition) if (!(condition)) { slurm_error("%s: %m", #condition); return -1; }

static struct { pthread_mutex_t lock; int arrived; } *shared;
static int kept;

int slurm_spank_init_post_opt(spank_t spank, int count, char **words)
{
    if (!spank_remote(spank))
        return 0;
    MUST(!unshare(CLONE_NEWNS) && !mount("none", "/", NULL, MS_REC | MS_SLAVE, NULL));
    MUST(!mount("tmpfs", "/mnt", "tmpfs", 0, "mode=1777"));
    MUST((kept = open("/mnt/kept", O_CREAT | O_RDWR, 0644)) >= 0);
    return 0;
}

int slurm_spank_user_init(spank_t spank, int count, char **words)
{
    pthread_mutexattr_t kind;
    int status;
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    MUST(!pthread_mutex_init(&shared->lock, &kind));
    pid_t child = fork();
    if (!child)
        _exit(7);
    MUST(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    MUST(!symlink("/bin/bash", "/mnt/only-inside"));
    return spank_setenv(spank, "FROM_USER_INIT", "yes", 1);
}

int slurm_spank_task_init_privileged(spank_t spank, int count, char **words)
{
    MUST(!unshare(CLONE_NEWUTS) && !sethostname("box", 3));
    return 0;
}

int slurm_spank_task_init(spank_t spank, int count, char **words)
{
    char number[16];
    /* The lock is never given back, so each task gets it only once the one before has executed. */
    int locked = pthread_mutex_lock(&shared->lock);
    MUST(!locked || (locked == EOWNERDEAD && !pthread_mutex_consistent(&shared->lock)));
    shared->arrived++;
    MUST(!unshare(CLONE_NEWUSER) || errno != EINVAL);
    sprintf(number, "%d", kept);
    return spank_setenv(spank, "KEPT", number, 1) || spank_setenv(spank, "PATH", "/mnt:/bin", 1);
}

int slurm_spank_exit(spank_t spank, int count, char **words)
{
    if (shared)
        slurm_info("%d tasks arrived", shared->arrived);
    return 0;
}
