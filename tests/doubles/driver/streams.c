/* Streams and events, as vector clocks. No work counts as run until the host waits for it. */
#include <time.h>

#include "internal.h"

Clock host_clock;
static Stream **streams;
static size_t stream_count;
static uint64_t host_waits;

static void clock_widen(Clock *clock, size_t count) {
    while (clock->count < count) PUSH(clock->steps, clock->count, 0);
}

bool clock_covers(const Clock *clock, Moment moment) {
    return moment.stream < clock->count && clock->steps[moment.stream] >= moment.step;
}

void clock_join(Clock *into, const Clock *other) {
    clock_widen(into, other->count);
    for (size_t i = 0; i < other->count; i++)
        if (other->steps[i] > into->steps[i]) into->steps[i] = other->steps[i];
}

Moment stream_step(Stream *stream) {
    clock_join(&stream->clock, &host_clock);
    return (Moment){stream->index, ++stream->clock.steps[stream->index]};
}

static void host_wait(const Clock *clock) {
    host_waits++;
    clock_join(&host_clock, clock);
}

uint64_t double_host_waits(void) {
    LOCKED;
    return host_waits;
}

static Stream *start(Stream *stream) {
    *stream = (Stream){.index = stream_count, .context = current_context};
    PUSH(streams, stream_count, stream);
    clock_widen(&stream->clock, stream_count);
    return stream;
}

Stream *find_stream(void *handle) {
    if ((uintptr_t)handle > 2) return double_use(handle, "stream") ? handle : NULL;
    if (!double_context()) return NULL;
    if (!current_context->default_stream)
        current_context->default_stream = start(malloc(sizeof(Stream)));
    return current_context->default_stream;
}

Stream *running_stream(const char *call, void *handle) {
    Stream *stream = find_stream(handle);
    if (!stream || !stream->capture) return stream;
    double_violation("%s on a capturing stream", call);
    return NULL;
}

int cuStreamCreate(Stream **stream, unsigned flags) {
    CALL;
    REQUIRE(double_context(), INVALID_CONTEXT);
    *stream = start(double_create("stream", sizeof(Stream), current_context));
    return SUCCESS;
}

/* A green context is for one thread at a time, which here means one stream. */
int cuGreenCtxStreamCreate(Stream **stream, Green *green, unsigned flags, int priority) {
    CALL;
    REQUIRE(double_use(green, "green context") && flags == 1, INVALID_VALUE);
    if (green->has_stream) double_violation("two streams share a green context");
    green->has_stream = true;
    *stream = start(double_create("stream", sizeof(Stream), green));
    (*stream)->context = green->primary;
    (*stream)->green = green;
    return SUCCESS;
}

int cuStreamDestroy_v2(Stream *stream) {
    CALL;
    REQUIRE(running_stream(__func__, stream), INVALID_HANDLE);
    if (stream->green) ((Green *)stream->green)->has_stream = false;
    return double_destroy(stream, "stream") ? SUCCESS : INVALID_HANDLE;
}

void double_synchronize(void *handle) {
    LOCKED;
    Stream *stream = running_stream("a host wait", handle);
    if (stream) host_wait(&stream->clock);
}

int cuStreamSynchronize(void *handle) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream, CAPTURE_UNSUPPORTED);
    host_wait(&stream->clock);
    return SUCCESS;
}

int cuCtxSynchronize(void) {
    CALL;
    REQUIRE(double_context(), INVALID_CONTEXT);
    int status = SUCCESS;
    for (size_t i = 0; i < stream_count; i++) {
        if (streams[i]->context != current_context) continue;
        if (streams[i]->capture && !streams[i]->green) double_violation("a wait for a context met a capture");
        if (streams[i]->capture && double_setting("DOUBLE_GREEN", ISOLATED) == EXPOSED) {
            streams[i]->capture->invalidated = true;
            status = CAPTURE_UNSUPPORTED;
        }
        clock_join(&host_clock, &streams[i]->clock);
    }
    host_waits++;
    return status;
}

bool double_launch(const char *call, void *handle) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream) return false;
    if (!is_current(stream->context)) double_violation("the stream's context is not current");
    if (stream->capture) add_node(stream->capture);
    else stream_step(stream);
    note(stream->capture ? "capture" : "launch", call, NULL, handle);
    return true;
}

void apply(void *handle, Effect effect) {
    LOCKED;
    Stream *stream = find_stream(handle);
    if (!stream) return;
    if (stream->capture) {
        effect.node = stream->capture->nodes - 1;
        PUSH(stream->capture->effects, stream->capture->count, effect);
    } else if (effect.kind == HOLD) {
        object_hold(effect.target, stream_step(stream));
    } else if (memory_access(stream, effect.target, effect.bytes, effect.kind != READ)) {
        if (effect.kind == FILL) memset(effect.target, effect.byte, effect.bytes);
        if (effect.kind == COPY && memory_access(stream, effect.source, effect.bytes, false))
            memmove(effect.target, effect.source, effect.bytes);
    }
}

void double_read(void *stream, const void *address, size_t bytes) {
    apply(stream, (Effect){.kind = READ, .target = (void *)address, .bytes = bytes});
}

void double_write(void *stream, const void *address, size_t bytes) {
    apply(stream, (Effect){.kind = WRITE, .target = (void *)address, .bytes = bytes});
}

void double_hold(void *stream, const void *handle) {
    apply(stream, (Effect){.kind = HOLD, .target = (void *)handle});
}

typedef struct { Clock clock; struct timespec time; void *context; bool timed, polled; } Event;

int cuEventCreate(Event **event, unsigned flags) {
    CALL;
    REQUIRE(double_context(), INVALID_CONTEXT);
    *event = double_create("event", sizeof(Event), current_context);
    (*event)->context = current_context;
    (*event)->timed = !(flags & 2);
    return SUCCESS;
}

int cuEventDestroy_v2(Event *event) {
    CALL;
    REQUIRE(double_destroy(event, "event"), INVALID_HANDLE);
    free(event->clock.steps);
    return SUCCESS;
}

int cuEventRecord(Event *event, void *handle) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream && double_use(event, "event"), INVALID_HANDLE);
    REQUIRE(event->context == stream->context, INVALID_HANDLE);
    event->clock.count = 0;
    clock_join(&event->clock, &stream->clock);
    clock_gettime(CLOCK_MONOTONIC, &event->time);
    event->polled = false;
    return SUCCESS;
}

int cuStreamWaitEvent(void *handle, Event *event, unsigned flags) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream && double_use(event, "event"), INVALID_HANDLE);
    clock_join(&stream->clock, &event->clock);
    return SUCCESS;
}

int cuEventSynchronize(Event *event) {
    CALL;
    REQUIRE(double_use(event, "event"), INVALID_HANDLE);
    host_wait(&event->clock);
    return SUCCESS;
}

/* Unfinished work is reported once, and then finishes, so that a polling loop ends. */
int cuEventQuery(Event *event) {
    CALL;
    REQUIRE(double_use(event, "event"), INVALID_HANDLE);
    if (event->polled) clock_join(&host_clock, &event->clock);
    event->polled = true;
    for (size_t i = 0; i < event->clock.count; i++) {
        Moment moment = {i, event->clock.steps[i]};
        REQUIRE(!moment.step || clock_covers(&host_clock, moment), NOT_READY);
    }
    return SUCCESS;
}

/* The host's time between the two records. */
int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    CALL;
    REQUIRE(double_use(start, "event") && double_use(end, "event"), INVALID_HANDLE);
    REQUIRE(start->timed && end->timed, INVALID_HANDLE);
    *milliseconds = (end->time.tv_sec - start->time.tv_sec) * 1e3 +
                    (end->time.tv_nsec - start->time.tv_nsec) / 1e6;
    return SUCCESS;
}

int cuEventElapsedTime_v2(float *milliseconds, Event *start, Event *end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
