/* What the parts of the driver double share. One recursive lock guards all state. */
#ifndef INTERNAL_H
#define INTERNAL_H

#include <stdlib.h>
#include <string.h>

#include "../double.h"

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    UPDATE_FAILURE = 910,
    UNKNOWN = 999,
};

int lock_state(void);
void unlock_state(int *unused);
#define LOCKED __attribute__((cleanup(unlock_state), unused)) int locked = lock_state()
/* Opens a driver function: holds the lock to its end, counts it, and fails it on request. */
#define CALL LOCKED; if (double_fails(__func__)) return double_setting("DOUBLE_FAILURE", UNKNOWN)
#define REQUIRE(condition, status) if (!(condition)) return status
#define PUSH(array, count, ...) \
    ((array) = grow(array, count, sizeof *(array)), (array)[(count)++] = __VA_ARGS__)

/* Makes room for one more element in an array that only `grow` has allocated. */
void *grow(void *array, size_t count, size_t size);
void *reserve_addresses(size_t bytes);

/* For each stream, by its index, how many of its steps are known to have run. */
typedef struct { size_t count; uint64_t *steps; } Clock;
/* One step of one stream. */
typedef struct { size_t stream; uint64_t step; } Moment;

extern Clock host_clock;
bool clock_covers(const Clock *clock, Moment moment);
void clock_join(Clock *into, const Clock *other);

typedef struct {
    enum { READ, WRITE, HOLD, COPY, FILL } kind;
    void *target;
    const void *source;
    size_t bytes;
    unsigned char byte;
    size_t node;
} Effect;

/* A node's handle is its index plus one. `follows[n][m]` says whether node n runs after node m < n. */
typedef struct {
    size_t nodes, count, ends;
    Effect *effects;
    bool **follows;
    uintptr_t *frontier;
    uint64_t id;
    void *green;
    bool strict, invalidated;
} Graph;

typedef struct {
    size_t index;
    Clock clock;
    void *context, *green;
    Graph *capture;
} Stream;

typedef struct { int card, retained; Stream *default_stream; } Context;

typedef struct { Context *primary; bool has_stream; } Green;
/* The values of DOUBLE_GREEN: whether green contexts exist, and a wait for the card meets their captures. */
enum { ABSENT, ISOLATED, EXPOSED };

extern _Thread_local Context *current_context;

/* calls.c */
bool is_current(const void *context);

/* objects.c */
void note(const char *action, const char *subject, const void *handle, const void *stream);
void object_revive(const void *handle);
void object_hold(const void *handle, Moment moment);

/* streams.c */
Stream *find_stream(void *handle);
/* As `find_stream`, for a call that capture forbids. */
Stream *running_stream(const char *call, void *handle);
/* Starts a step, after all that the host has waited for. */
Moment stream_step(Stream *stream);
/* Makes an effect happen, or notes it in the stream's capture. */
void apply(void *stream, Effect effect);

/* graphs.c */
void add_node(Graph *graph);
/* Reports a call that a capture in a strict mode forbids to this thread. */
void check_capture_mode(const char *call);

/* memory.c: checks and records an access, by the host if `stream` is NULL. */
bool memory_access(Stream *stream, const void *address, size_t bytes, bool writes);
bool is_device_address(const void *address);
size_t card_memory(void);
bool has_pools(void);

#endif
