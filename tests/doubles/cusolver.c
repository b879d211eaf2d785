/* The cuSOLVER double. It computes nothing, and declares what each routine touches.
 *
 * DOUBLE_CUSOLVER_INFO is the `info` of each routine's last matrix, 0 by default. */
#include <string.h>

#include "double.h"

enum { SUCCESS = 0, INVALID_VALUE = 3, INTERNAL_ERROR = 7, DEVICE_BYTES = 640, HOST_BYTES = 48, ELEMENTS = 24 };

typedef struct { void *stream; } Handle;
typedef int64_t I;

#define CALL if (double_fails(__func__)) return INTERNAL_ERROR

static void leave(Handle **handle) { double_leave(*handle); }

#define ENTER \
    CALL; \
    if (!double_use(handle, "cuSOLVER handle")) return INVALID_VALUE; \
    double_enter(handle); \
    __attribute__((cleanup(leave))) Handle *entered = handle

#define LAUNCH(items) \
    ENTER; \
    if (!double_launch(__func__, handle->stream)) return INTERNAL_ERROR; \
    double_hold(handle->stream, handle); \
    double_write(handle->stream, info, (items) * sizeof *info); \
    info[(items) - 1] = double_setting("DOUBLE_CUSOLVER_INFO", 0)

static size_t size_of(int type) { return type == 0 ? 4 : type == 5 ? 16 : 8; }

#define WRITES(array, type, count) double_write(handle->stream, array, size_of(type) * (count))
#define READS(array, type, count) double_read(handle->stream, array, size_of(type) * (count))
#define WORKSPACE void *device, size_t device_bytes, void *host, size_t host_bytes, int *info

static int use_workspace(Handle *handle, void *options, WORKSPACE) {
    if (!double_use(options, "cuSOLVER options") || device_bytes < DEVICE_BYTES || host_bytes < HOST_BYTES) return INVALID_VALUE;
    double_write(handle->stream, device, DEVICE_BYTES);
    memset(host, 0, HOST_BYTES);
    return SUCCESS;
}

#define DONE return use_workspace(handle, options, device, device_bytes, host, host_bytes, info)

/* Defines the size query of a routine, and starts the routine. */
#define ROUTINE(name, extra, ...) \
    int cusolverDnX##name##_bufferSize(Handle *handle, void *options, __VA_ARGS__, size_t *device, size_t *host) { \
        ENTER; \
        *device = DEVICE_BYTES, *host = HOST_BYTES; \
        return SUCCESS; \
    } \
    int cusolverDnX##name(Handle *handle, void *options, __VA_ARGS__, WORKSPACE extra)
#define AND(parameter) , parameter

int cusolverGetProperty(int property, int *value) {
    *value = (int[]){12, 0, 4}[property];
    return SUCCESS;
}

int cusolverDnCreate(Handle **handle) {
    CALL;
    *handle = double_create("cuSOLVER handle", sizeof(Handle), double_context());
    return SUCCESS;
}

int cusolverDnCreateParams(void **options) {
    CALL;
    *options = double_create("cuSOLVER options", 1, NULL);
    return SUCCESS;
}

int cusolverDnDestroy(Handle *handle) {
    CALL;
    return double_destroy(handle, "cuSOLVER handle") ? SUCCESS : INVALID_VALUE;
}

int cusolverDnDestroyParams(void *options) {
    CALL;
    return double_destroy(options, "cuSOLVER options") ? SUCCESS : INVALID_VALUE;
}

int cusolverDnSetStream(Handle *handle, void *stream) {
    ENTER;
    handle->stream = stream;
    return SUCCESS;
}

int cusolverDnSetDeterministicMode(Handle *handle, int mode) {
    ENTER;
    return SUCCESS;
}

#define MATRIX int type, void *a, I lda
#define VALUES int real, void *values
#define SIDES int type_u, void *u, I ldu, int type_v, void *v, I ldv

ROUTINE(geqrf, , I m, I n, MATRIX, int type_tau, void *tau, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(tau, type_tau, m < n ? m : n);
    DONE;
}

ROUTINE(potrf, , int side, I n, MATRIX, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n);
    DONE;
}

ROUTINE(gesvd, , char job_u, char job_v, I m, I n, MATRIX, VALUES, SIDES, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(values, real, n);
    if (job_u != 'N') WRITES(u, type_u, ldu * n), WRITES(v, type_v, ldv * n);
    DONE;
}

ROUTINE(gesvdp, AND(double *perturbation), int job, int thin, I m, I n, MATRIX, VALUES, SIDES, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(values, real, n), WRITES(u, type_u, ldu * (thin ? n : m)), WRITES(v, type_v, ldv * n);
    *perturbation = 1e-9;
    DONE;
}

ROUTINE(syevd, , int job, int side, I n, MATRIX, VALUES, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(values, real, n);
    DONE;
}

ROUTINE(syevBatched, AND(I batch), int job, int side, I n, MATRIX, VALUES, int compute) {
    LAUNCH(batch);
    WRITES(a, type, batch * lda * n), WRITES(values, real, batch * n);
    DONE;
}

ROUTINE(geev, , int job_u, int job_v, I n, MATRIX, VALUES, SIDES, int compute) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(values, real, n), WRITES(v, type_v, ldv * n);
    DONE;
}

int cusolverDnXgetrf_bufferSize(Handle *handle, void *options, I m, I n, MATRIX, int compute, size_t *device, size_t *host) {
    ENTER;
    *device = DEVICE_BYTES, *host = HOST_BYTES;
    return SUCCESS;
}

int cusolverDnXgetrf(Handle *handle, void *options, I m, I n, MATRIX, I *pivots, int compute, WORKSPACE) {
    LAUNCH(1);
    WRITES(a, type, lda * n), WRITES(pivots, 1, m < n ? m : n);
    for (I step = 0; step < m && step < n; step++) pivots[step] = m;
    DONE;
}

int cusolverDnXgetrs(Handle *handle, void *options, int op, I n, I columns, MATRIX, I *pivots, int type_b, void *b, I ldb, int *info) {
    LAUNCH(1);
    READS(a, type, lda * n), READS(pivots, 1, n), WRITES(b, type_b, ldb * columns);
    for (I step = 0; step < n; step++)
        if (pivots[step] < 1 || pivots[step] > n) double_violation("a pivot is out of range");
    return SUCCESS;
}

int cusolverDnDorgqr_bufferSize(Handle *handle, int m, int n, int k, void *a, int lda, void *tau, int *len) {
    ENTER;
    *len = ELEMENTS;
    return SUCCESS;
}

int cusolverDnDorgqr(Handle *handle, int m, int n, int k, void *a, int lda, void *tau, void *work, int len, int *info) {
    LAUNCH(1);
    WRITES(a, 1, lda * n), READS(tau, 1, k), WRITES(work, 1, ELEMENTS);
    return SUCCESS;
}
