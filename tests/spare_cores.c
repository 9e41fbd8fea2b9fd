/* Emulates the spare cores of a real host, when it is preloaded into Horovod's ranks.
 *
 * Two of Horovod's threads spin on sched_yield: the timeline's writer, and a PyTorch program that waits.
 * The test hosts share the machine's few cores, so those threads would take them from MPI and from the compute.
 * A job with no injected fault would then be slow for real. Here they sleep briefly instead. MPI still polls.
 * With -DEVERY_CALLER, MPI sleeps too. That is for tests that run beside others, and check no times.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int sched_yield(void) {
#ifdef EVERY_CALLER
    return usleep(1000);
#endif
    /* Looking a caller up is slow, so each thread remembers its last one. */
    static __thread void *last_caller;
    static __thread int is_horovod;
    void *caller = __builtin_return_address(0);
    if (caller != last_caller) {
        Dl_info library;
        last_caller = caller;
        is_horovod = dladdr(caller, &library) && strstr(library.dli_fname, "/horovod/");
    }
    return is_horovod ? usleep(200) : syscall(SYS_sched_yield);
}
