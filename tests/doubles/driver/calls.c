/* Counting calls, failing them on request, and what a test reads back. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

static pthread_mutex_t state = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int lock_state(void) { return pthread_mutex_lock(&state); }
void unlock_state(int *unused) { pthread_mutex_unlock(&state); }

void *grow(void *array, size_t count, size_t size) {
    bool full = (count & (count - 1)) == 0;
    return full ? realloc(array, (count ? 2 * count : 1) * size) : array;
}

void *reserve_addresses(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) {
        perror("the driver double cannot reserve addresses");
        abort();
    }
    return start;
}

long long double_setting(const char *variable, long long otherwise) {
    const char *text = getenv(variable);
    return text ? atoll(text) : otherwise;
}

enum { SLOTS = 1021 };
static struct { const char *call; uint64_t count; } counts[SLOTS];
static struct { char only[64]; uint64_t countdown; const char *failed; } failure;
static _Thread_local const char *latest_call = "the test";

static bool may_fail(const char *call) {
    if (failure.only[0]) return strcmp(failure.only, call) == 0;
    return !strstr(call, "Destroy") && !strstr(call, "Free") && !strstr(call, "Release") &&
           !strstr(call, "Unload");
}

bool double_fails(const char *call) {
    LOCKED;
    size_t slot = (uintptr_t)call % SLOTS;
    while (counts[slot].call && counts[slot].call != call) slot = (slot + 1) % SLOTS;
    counts[slot].call = latest_call = call;
    counts[slot].count++;
    check_capture_mode(call);
    if (!failure.countdown || !may_fail(call) || --failure.countdown) return false;
    failure.failed = call;
    return true;
}

/* A destructor goes on without its context when a test has made entering it fail. */
bool is_current(const void *context) {
    return context == current_context || (!current_context && failure.failed && strstr(failure.failed, "cuCtx"));
}

uint64_t double_count(const char *call) {
    LOCKED;
    uint64_t total = 0;
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (counts[slot].call && !strcmp(counts[slot].call, call)) total += counts[slot].count;
    return total;
}

/* Fails the `nth` call from now, or none for zero. Gives the call that the last request failed. */
const char *double_arm(const char *only, uint64_t nth) {
    LOCKED;
    const char *failed = failure.failed;
    snprintf(failure.only, sizeof failure.only, "%s", only);
    failure.countdown = nth;
    failure.failed = NULL;
    return failed;
}

static char violations[1 << 14];

void double_violation(const char *format, ...) {
    LOCKED;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t used = strlen(violations);
    snprintf(violations + used, sizeof violations - used, "%s: %s\n", latest_call, text);
}

/* One line for each, valid until this thread's next call. */
const char *double_take_violations(void) {
    LOCKED;
    static _Thread_local char taken[sizeof violations];
    strcpy(taken, violations);
    violations[0] = 0;
    return taken;
}

typedef struct { const char *action, *subject; const void *handle, *stream; int thread; } Record;

enum { JOURNAL = 1 << 16 };
static Record journal[JOURNAL];
static size_t written, taken;

void note(const char *action, const char *subject, const void *handle, const void *stream) {
    static _Thread_local int thread;
    if (!thread) thread = gettid();
    journal[written++ % JOURNAL] = (Record){action, subject, handle, stream, thread};
    if (written - taken > JOURNAL) taken++;
}

bool double_take_record(Record *record) {
    LOCKED;
    if (taken == written) return false;
    *record = journal[taken++ % JOURNAL];
    return true;
}
