// Preloaded into a Redis server, to move its wall clock.
//
// The file `clock` in the working directory holds the offset in microseconds, as a native 64-bit
// integer. It is mapped, so a change applies at once.
//
// Redis reads the time with these two functions. `clock_gettime` is left alone, because jemalloc
// calls it while it starts, which is why libfaketime hangs Debian's Redis.

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void) {
    int file = open("clock", O_RDONLY);
    void *mapped = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) abort();
    close(file);
    offset = mapped;
}

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000 + (offset ? *offset : 0);
}

int gettimeofday(struct timeval *restrict result, void *restrict zone) {
    int64_t now = microseconds();
    result->tv_sec = now / 1000000;
    result->tv_usec = now % 1000000;
    return 0;
}

time_t time(time_t *result) {
    time_t now = microseconds() / 1000000;
    if (result) *result = now;
    return now;
}
