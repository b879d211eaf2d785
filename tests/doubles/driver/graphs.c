/* Capture from one stream, with branches, and replay. */
#include "internal.h"

enum { RELAXED = 2 };
static _Thread_local int thread_mode;
/* Thread-local captures count as global ones. */
static size_t strict_captures;

void check_capture_mode(const char *call) {
    static const char *const forbidden[] = {"Alloc", "Free", "Synchronize", "Query", "Elapsed", "Pool", "Module",
                                            "toH",   "HtoD", "cutensor",    "cusparse"};
    if (!strict_captures || thread_mode == RELAXED) return;
    for (size_t i = 0; i < sizeof forbidden / sizeof *forbidden; i++)
        if (strstr(call, forbidden[i])) double_violation("it invalidates a capture in a strict mode");
}

int cuStreamBeginCapture_v2(void *handle, int mode) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream, ILLEGAL_STATE);
    stream->capture = double_create("graph", sizeof(Graph), stream->context);
    static uint64_t captures;
    *stream->capture = (Graph){.id = ++captures, .green = stream->green, .strict = mode != RELAXED};
    strict_captures += stream->capture->strict;
    return SUCCESS;
}

void add_node(Graph *graph) {
    bool *follows = calloc(graph->nodes + 1, sizeof(bool));
    for (size_t i = 0; i < graph->ends; i++) {
        size_t earlier = graph->frontier[i] - 1;
        follows[earlier] = true;
        for (size_t n = 0; n < earlier; n++) follows[n] |= graph->follows[earlier][n];
    }
    PUSH(graph->follows, graph->nodes, follows);
    graph->ends = 0;
    PUSH(graph->frontier, graph->ends, graph->nodes);
}

int cuStreamGetCaptureInfo_v3(void *handle, int *status, uint64_t *id, Graph **graph, uintptr_t **nodes,
                              void **edges, size_t *count) {
    CALL;
    Stream *stream = find_stream(handle);
    REQUIRE(stream && !graph, INVALID_VALUE);
    *status = stream->capture != NULL;
    if (!stream->capture) return SUCCESS;
    *id = stream->capture->id;
    *nodes = stream->capture->frontier;
    *count = stream->capture->ends;
    return SUCCESS;
}

int cuStreamUpdateCaptureDependencies_v2(void *handle, uintptr_t *nodes, void *edges, size_t count,
                                         unsigned replace) {
    CALL;
    Stream *stream = find_stream(handle);
    REQUIRE(stream && stream->capture, ILLEGAL_STATE);
    Graph *graph = stream->capture;
    if (replace) graph->ends = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(nodes[i] && nodes[i] <= graph->nodes, INVALID_VALUE);
        PUSH(graph->frontier, graph->ends, nodes[i]);
    }
    return SUCCESS;
}

static bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
    return a && b && a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static bool overwrites(Effect a, Effect b) {
    return a.kind != READ && a.kind != HOLD && b.kind != HOLD &&
           (overlap(a.target, a.bytes, b.target, b.bytes) || overlap(a.target, a.bytes, b.source, b.bytes));
}

static void find_races(const Graph *graph) {
    for (size_t j = 0; j < graph->count; j++)
        for (size_t i = 0; i < j; i++) {
            Effect a = graph->effects[i], b = graph->effects[j];
            bool unordered = a.node < b.node && !graph->follows[b.node][a.node];
            if (unordered && (overwrites(a, b) || overwrites(b, a)))
                double_violation("nodes %zu and %zu of a graph race", a.node, b.node);
        }
}

/* As with the real driver, a failure ends the capture too. */
int cuStreamEndCapture(void *handle, Graph **graph) {
    LOCKED;
    bool fails = double_fails(__func__);
    Stream *stream = find_stream(handle);
    REQUIRE(stream && stream->capture, ILLEGAL_STATE);
    find_races(stream->capture);
    strict_captures -= stream->capture->strict;
    int status = fails ? UNKNOWN : stream->capture->invalidated ? CAPTURE_INVALIDATED : SUCCESS;
    if (status) double_destroy(stream->capture, "graph");
    *graph = status ? NULL : stream->capture;
    stream->capture = NULL;
    return status;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SUCCESS;
}

bool double_is_capturing(void *handle) {
    LOCKED;
    Stream *stream = find_stream(handle);
    return stream && stream->capture;
}

int cuStreamIsCapturing(void *stream, int *status) {
    CALL;
    *status = double_is_capturing(stream);
    return SUCCESS;
}

int cuGraphGetNodes(Graph *graph, void **nodes, size_t *count) {
    CALL;
    REQUIRE(double_use(graph, "graph") && !nodes, INVALID_VALUE);
    *count = graph->nodes;
    return SUCCESS;
}

/* The list of effects is never freed, so an executable graph can share it. */
int cuGraphDestroy(Graph *graph) {
    CALL;
    return double_destroy(graph, "graph") ? SUCCESS : INVALID_HANDLE;
}

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long flags) {
    CALL;
    REQUIRE(double_use(graph, "graph") && double_context(), INVALID_VALUE);
    *executable = double_create("executable graph", sizeof(Graph), current_context);
    **executable = *graph;
    return SUCCESS;
}

int cuGraphExecUpdate_v2(Graph *executable, Graph *graph, void *reason) {
    CALL;
    REQUIRE(double_use(executable, "executable graph") && double_use(graph, "graph"), INVALID_VALUE);
    REQUIRE(executable->nodes == graph->nodes, UPDATE_FAILURE);
    *executable = *graph;
    return SUCCESS;
}

int cuGraphLaunch(Graph *executable, void *stream) {
    CALL;
    REQUIRE(double_use(executable, "executable graph"), INVALID_VALUE);
    REQUIRE(double_launch(__func__, stream), INVALID_HANDLE);
    if (executable->green) double_hold(stream, executable->green);
    for (size_t i = 0; i < executable->count; i++) apply(stream, executable->effects[i]);
    return SUCCESS;
}

int cuGraphExecDestroy(Graph *executable) {
    CALL;
    return double_destroy(executable, "executable graph") ? SUCCESS : INVALID_HANDLE;
}
