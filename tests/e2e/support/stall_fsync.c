// Loaded with LD_PRELOAD, this makes fsync and fdatasync wait while the file that STALL_FSYNC_WHILE
// names exists.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_while_stalled(void) {
    const char *path = getenv("STALL_FSYNC_WHILE");
    while (path != NULL && access(path, F_OK) == 0) {
        usleep(10000);
    }
}

int fsync(int file) {
    wait_while_stalled();
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    wait_while_stalled();
    return syscall(SYS_fdatasync, file);
}
