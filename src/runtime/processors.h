/* How many processors there are to use. This needs only libc, so that exports can carry it. */
#ifndef TENTER_RUNTIME_PROCESSORS_H
#define TENTER_RUNTIME_PROCESSORS_H

/* The processors that the affinity mask and the cgroups' quotas leave to this process. */
int usable_processors(void);

/* The tightest quota of a process's cgroups and their ancestors, in processors rounded up, or 0.
 * `membership` is a file in the form of /proc/self/cgroup, and `root` where cgroups are mounted. */
int cgroup_processors(const char *membership, const char *root);

#endif
