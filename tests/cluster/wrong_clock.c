// Preloaded, this moves a program's date by CLOCK_OFFSET_SECONDS, and leaves its timers alone.
// libfaketime cannot serve: under it, Python's time.sleep fails or never returns.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long offset_seconds;

__attribute__((constructor)) static void read_offset(void) {
    const char* text = getenv("CLOCK_OFFSET_SECONDS");
    offset_seconds = text ? atol(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec* now) {
    int status = syscall(SYS_clock_gettime, clock, now);
    if (status == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec += offset_seconds;
    }
    return status;
}
