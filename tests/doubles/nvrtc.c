/* An NVRTC for compute capabilities 8.0 and 9.0. Every program becomes a kernel without parameters. */
#include <string.h>

#include "double.h"

static const char IMAGE[] = "run:\n";

/* Patch levels differ only in their build IDs, as far as a caller can tell. */
const int double_nvrtc_patch = PATCH;

int nvrtcVersion(int *major, int *minor) {
    *major = 12;
    *minor = 4;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 2;
    return double_fails(__func__);
}

int nvrtcGetSupportedArchs(int *architectures) {
    architectures[0] = 80;
    architectures[1] = 90;
    return double_fails(__func__);
}

const char *nvrtcGetErrorString(int status) { return "NVRTC_ERROR"; }

int nvrtcCreateProgram(void **program, const char *source, const char *name, int count, char **texts, char **names) {
    *program = double_create("program", 0, NULL);
    return 0;
}

int nvrtcDestroyProgram(void **program) { return !double_destroy(*program, "program"); }

int nvrtcCompileProgram(void *program, int count, char **options) { return double_fails(__func__); }

int nvrtcGetProgramLogSize(void *program, size_t *bytes) {
    *bytes = 1;
    return 0;
}

int nvrtcGetProgramLog(void *program, char *log) { return *log = 0; }

int nvrtcGetCUBINSize(void *program, size_t *bytes) {
    *bytes = sizeof IMAGE;
    return 0;
}

int nvrtcGetCUBIN(void *program, char *image) {
    memcpy(image, IMAGE, sizeof IMAGE);
    return 0;
}
