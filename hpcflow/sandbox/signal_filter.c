/* Preloaded into the sandbox's slurmstepd where there are no cgroups, so that it signals as proctrack/cgroup does:
   what kills, suspends or wakes a step goes to all its processes, and any other signal only to its tasks. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int from_step;

/* At its start, since slurmstepd then writes the job's id over its name. */
__attribute__((constructor)) static void look_at_name(void)
{
    from_step = strcmp(program_invocation_short_name, "slurmstepd") == 0;
}

static pid_t parent_of(pid_t pid)
{
    char path[64], line[256];
    int parent = -1;
    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    FILE *status = fopen(path, "re");
    if (!status)
        return -1;
    while (fgets(line, sizeof line, status) && sscanf(line, "PPid: %d", &parent) != 1)
        ;
    fclose(status);
    return parent;
}

int kill(pid_t pid, int number)
{
    int for_all = number == 0 || number == SIGKILL || number == SIGSTOP || number == SIGCONT;
    if (from_step && !for_all && pid > 0 && pid != getpid() && parent_of(pid) != getpid())
        return 0;
    return syscall(SYS_kill, pid, number);
}
