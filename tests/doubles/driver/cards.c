/* The driver's version, its cards and their contexts. */
#include <stdio.h>

#include "internal.h"

enum { MOST_CARDS = 8 };
static Context *primary[MOST_CARDS];
_Thread_local Context *current_context;

static int cards(void) { return double_setting("DOUBLE_CARDS", 1); }
size_t card_memory(void) { return double_setting("DOUBLE_MEMORY", 16ll << 30); }
bool has_pools(void) { return double_setting("DOUBLE_POOLS", 1); }

int cuDriverGetVersion(int *version) {
    CALL;
    *version = double_setting("DOUBLE_DRIVER_VERSION", 13000);
    return SUCCESS;
}

int cuInit(unsigned flags) {
    CALL;
    return cards() ? SUCCESS : NO_DEVICE;
}

int cuGetErrorName(int status, const char **name) {
    *name = NULL;
    REQUIRE(status <= UNKNOWN, INVALID_VALUE);
    *name = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
                                    : "CUDA_ERROR_UNKNOWN";
    return SUCCESS;
}

int cuGetErrorString(int status, const char **text) { return cuGetErrorName(status, text); }

/* The real NVRTC asks any driver that it finds for private functions, and does without them. */
int cuGetExportTable(const void **table, const void *identifier) {
    *table = NULL;
    return NOT_FOUND;
}

int cuDeviceGetCount(int *count) {
    CALL;
    *count = cards();
    return SUCCESS;
}

int cuDeviceGet(int *card, int ordinal) {
    CALL;
    REQUIRE(ordinal >= 0 && ordinal < cards() && ordinal < MOST_CARDS, INVALID_DEVICE);
    *card = ordinal;
    return SUCCESS;
}

int cuDeviceGetName(char *name, int room, int card) {
    CALL;
    snprintf(name, room, "Test double %d", card);
    return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int card) {
    CALL;
    *bytes = card_memory();
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int card) {
    CALL;
    int capability = double_setting("DOUBLE_COMPUTE_CAPABILITY", 90);
    switch (attribute) {
    case 13: *value = 1980000; break; /* clock, kHz */
    case 16: *value = 132; break;     /* multiprocessors */
    case 36: *value = 2619000; break; /* memory clock, kHz */
    case 37: *value = 5120; break;    /* memory bus, bits */
    case 38: *value = 50 << 20; break; /* L2 cache */
    case 75: *value = capability / 10; break;
    case 76: *value = capability % 10; break;
    case 81: *value = 228 << 10; break; /* shared memory of a multiprocessor */
    case 97: *value = 227 << 10; break; /* shared memory of a block */
    case 115: *value = has_pools(); break;
    default: double_violation("the double lacks attribute %d", attribute); return INVALID_VALUE;
    }
    return SUCCESS;
}

/* A primary context keeps its handle when it is released and retained again. */
int cuDevicePrimaryCtxRetain(Context **context, int card) {
    CALL;
    if (!primary[card])
        primary[card] = double_create("context", sizeof(Context), NULL);
    else if (!primary[card]->retained)
        object_revive(primary[card]);
    primary[card]->card = card;
    primary[card]->retained++;
    *context = primary[card];
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int card) {
    CALL;
    REQUIRE(double_use(primary[card], "context"), INVALID_CONTEXT);
    if (!--primary[card]->retained) double_destroy(primary[card], "context");
    return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *active) {
    CALL;
    *active = primary[card] && primary[card]->retained;
    return SUCCESS;
}

int cuCtxCreate_v4(Context **context, void *parameters, unsigned flags, int card) {
    CALL;
    current_context = *context = double_create("context", sizeof(Context), NULL);
    (*context)->card = card;
    return SUCCESS;
}

int cuCtxDestroy_v2(Context *context) {
    CALL;
    if (current_context == context) current_context = NULL;
    return double_destroy(context, "context") ? SUCCESS : INVALID_CONTEXT;
}

int cuDeviceGetDevResource(int card, void *resource, int kind) {
    CALL;
    return SUCCESS;
}

int cuDevResourceGenerateDesc(void **description, void *resources, unsigned count) {
    CALL;
    *description = resources;
    return SUCCESS;
}

int cuGreenCtxCreate(Green **green, void *description, int card, unsigned flags) {
    CALL;
    REQUIRE(double_setting("DOUBLE_GREEN", ISOLATED) != ABSENT, NOT_SUPPORTED);
    REQUIRE(description && flags == 1 && double_use(primary[card], "context"), INVALID_VALUE);
    *green = double_create("green context", sizeof(Green), primary[card]);
    (*green)->primary = primary[card];
    return SUCCESS;
}

int cuGreenCtxDestroy(Green *green) {
    CALL;
    return double_destroy(green, "green context") ? SUCCESS : INVALID_CONTEXT;
}

int cuCtxGetCurrent(Context **context) {
    CALL;
    *context = current_context;
    return SUCCESS;
}

/* Leaving a context is a release, which does not fail. */
int cuCtxSetCurrent(Context *context) {
    LOCKED;
    REQUIRE(!context || !double_fails(__func__), UNKNOWN);
    REQUIRE(!context || double_use(context, "context"), INVALID_CONTEXT);
    current_context = context;
    return SUCCESS;
}

static _Thread_local Context *beneath[16];
static _Thread_local size_t depth;

int cuCtxPushCurrent_v2(Context *context) {
    CALL;
    REQUIRE(double_use(context, "context") && depth < 16, INVALID_CONTEXT);
    beneath[depth++] = current_context;
    current_context = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(Context **context) {
    CALL;
    REQUIRE(depth, INVALID_CONTEXT);
    *context = current_context;
    current_context = beneath[--depth];
    return SUCCESS;
}

void *double_context(void) {
    return double_use(current_context, "context") ? current_context : NULL;
}

int cuCtxGetDevice(int *card) {
    CALL;
    REQUIRE(double_context(), INVALID_CONTEXT);
    *card = current_context->card;
    return SUCCESS;
}
