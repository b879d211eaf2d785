/* Handles: their kinds, parents and lifetimes. */
#include <sched.h>

#include "internal.h"

typedef struct Object {
    _Alignas(16) const struct Object *self;
    const char *kind;
    struct Object *older;
    struct Object **parents;
    Moment *work;
    size_t parent_count, work_count, children;
    const void *context;
    /* Names the thread that is inside, by the address of one of its variables. */
    const void *entered_by;
    unsigned depth;
    bool alive;
} Object;

static const size_t ARENA = (size_t)1 << 34;
static char *arena, *next;
static Object *newest;

static Object *find(const void *handle, const char *kind) {
    Object *object = (Object *)((uintptr_t)handle - sizeof(Object));
    if ((char *)object < arena || (char *)object >= next || (uintptr_t)handle % 16 ||
        object->self != object)
        double_violation("%p is no %s", handle, kind ? kind : "handle");
    else if (kind && strcmp(object->kind, kind))
        double_violation("a %s was given for a %s", object->kind, kind);
    else if (!object->alive)
        double_violation("use of a destroyed %s", object->kind);
    else
        return object;
    return NULL;
}

void *double_create(const char *kind, size_t bytes, const void *parent) {
    LOCKED;
    if (!arena) arena = next = reserve_addresses(ARENA);
    Object *object = (Object *)next;
    next += sizeof(Object) + (bytes + 15) / 16 * 16;
    *object = (Object){.self = object, .kind = kind, .older = newest};
    newest = object;
    object_revive(object + 1);
    if (!strcmp(kind, "context")) object->context = object + 1;
    if (parent) double_depend(object + 1, parent);
    return object + 1;
}

void object_revive(const void *handle) {
    Object *object = (Object *)handle - 1;
    object->alive = true;
    note("create", object->kind, handle, NULL);
}

void double_depend(const void *handle, const void *parent_handle) {
    LOCKED;
    Object *object = find(handle, NULL), *parent = find(parent_handle, NULL);
    if (!object || !parent) return;
    if (!object->parent_count) object->context = parent->context;
    PUSH(object->parents, object->parent_count, parent);
    parent->children++;
}

bool double_use(const void *handle, const char *kind) {
    LOCKED;
    return find(handle, kind);
}

bool double_destroy(const void *handle, const char *kind) {
    LOCKED;
    Object *object = find(handle, kind);
    if (!object) return false;
    if (object->children)
        double_violation("a %s was destroyed before %zu of its children", kind, object->children);
    if (object->depth && object->entered_by != &current_context)
        double_violation("a %s was destroyed while another thread was in it", kind);
    for (size_t i = 0; i < object->work_count; i++)
        if (!clock_covers(&host_clock, object->work[i]))
            double_violation("a %s was destroyed while queued work needs it", kind);
    while (object->parent_count) object->parents[--object->parent_count]->children--;
    object->alive = false;
    note("destroy", object->kind, handle, NULL);
    return true;
}

void object_hold(const void *handle, Moment moment) {
    Object *object = find(handle, NULL);
    if (!object) return;
    for (size_t i = 0; i < object->work_count; i++)
        if (object->work[i].stream == moment.stream) {
            object->work[i] = moment;
            return;
        }
    PUSH(object->work, object->work_count, moment);
}

void double_enter(const void *handle) {
    static int yields = -1;
    {
        LOCKED;
        Object *object = find(handle, NULL);
        if (!object) return;
        if (object->context && !is_current(object->context))
            double_violation("the context of a %s is not current", object->kind);
        if (object->depth++ && object->entered_by != &current_context)
            double_violation("two threads are in one %s", object->kind);
        object->entered_by = &current_context;
        if (yields < 0) yields = double_setting("DOUBLE_YIELD", 1);
    }
    /* Gives a second thread the chance to come in, even on one core. */
    if (yields) sched_yield();
}

void double_leave(const void *handle) {
    LOCKED;
    Object *object = find(handle, NULL);
    if (object) object->depth--;
}

/* Stores the kinds of up to `room` live objects, and gives how many are alive. */
size_t double_live(const char **kinds, size_t room) {
    LOCKED;
    size_t count = 0;
    for (Object *object = newest; object; object = object->older)
        if (object->alive && count++ < room) kinds[count - 1] = object->kind;
    return count;
}
