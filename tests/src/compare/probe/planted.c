/* Preloaded into every program, gives slurmstepd the fault that /probe/planted names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char fault[32];

__attribute__((constructor)) static void read_fault(void)
{
    char program[256] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0 || !strstr(program, "slurmstepd"))
        return;
    FILE *file = fopen("/probe/planted", "re");
    if (file && fscanf(file, "%31s", fault) != 1)
        fault[0] = 0;
    if (file)
        fclose(file);
}

static int is(const char *name)
{
    return !strcmp(fault, name);
}

int execve(const char *path, char *const words[], char *const variables[])
{
    int (*next)(const char *, char *const[], char *const[]) = dlsym(RTLD_NEXT, "execve");
    if (strcmp(path, "/probe/task"))
        return next(path, words, variables);
    for (char *const *variable = variables; is("variable") && *variable; variable++)
        if (!strncmp(*variable, "SLURM_LOCALID=", 14))
            (*variable)[14] = '7';
    if (is("descriptor"))
        open("/etc/passwd", O_RDONLY);
    if (is("signal"))
        signal(SIGQUIT, SIG_IGN);
    if (is("limit"))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit) { 100, 100 });
    if (is("message"))
        dprintf(2, "a word too many\n");
    if (is("file"))
        mkdir("/tmp/forgotten", 0700);
    if (is("status"))
        return next("/bin/sh", (char *[]) { "sh", "-c", "/probe/task; exit 9", NULL }, variables);
    return next(path, words, variables);
}
