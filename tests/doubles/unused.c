/* Every function that a library's bindings resolve and its double does not define. The build script lists
 * them in the file SYMBOLS. */
#include "double.h"

#define SYMBOL(name) \
    __attribute__((weak)) int name(void) { \
        double_violation("the double lacks %s", __func__); \
        return 1; \
    }
#include SYMBOLS
