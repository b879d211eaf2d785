/* Pools, blocks and copies, and the check that conflicting accesses are ordered. */
#include <sys/mman.h>

#include "internal.h"

typedef struct { size_t in_use, reserved; } Pool;
typedef struct { const char *start, *end; Moment moment; bool writes; } Access;
typedef struct {
    char *start;
    size_t bytes, access_count;
    /* Those that a later access could still race with. */
    Access *accesses;
    Pool *pool;
    void *context;
    bool pinned, freed;
} Block;

/* Addresses are never reused, so every use after a free is seen, and `blocks` stays sorted. */
static const size_t ADDRESSES = (size_t)1 << 42;
static char *first, *next;
static Block **blocks;
static size_t block_count, card_in_use;

static const char *kind_of(bool pinned) { return pinned ? "pinned block" : "block"; }

bool is_device_address(const void *address) {
    return (const char *)address >= first && (const char *)address < next;
}

static Block *find_block(const char *address) {
    if (!is_device_address(address)) return NULL;
    size_t low = 0, high = block_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(blocks[middle]->start <= address ? &low : &high) = middle;
    }
    return blocks[low];
}

bool memory_access(Stream *stream, const void *address, size_t bytes, bool writes) {
    if (!bytes) return true;
    const char *start = address, *verb = writes ? "write" : "read";
    Block *block = find_block(start);
    size_t offset = block ? start - block->start : 0;
    if (!block || offset > block->bytes || bytes > block->bytes - offset) {
        double_violation("a %s of %zu bytes at %p is out of bounds", verb, bytes, address);
        return false;
    }
    if (block->freed) {
        double_violation("a %s of freed memory at %p", verb, address);
        return false;
    }
    if (stream && stream->context != block->context)
        double_violation("a %s of another context's memory", verb);
    Access new = {start, start + bytes, stream ? stream_step(stream) : (Moment){0, 0}, writes};
    size_t kept = 0;
    for (size_t i = 0; i < block->access_count; i++) {
        Access old = block->accesses[i];
        bool ordered = clock_covers(stream ? &stream->clock : &host_clock, old.moment);
        if (!ordered && (writes || old.writes) && old.start < new.end && new.start < old.end)
            double_violation("race: a %s at %p is not ordered after a %s on stream %zu", verb,
                             address, old.writes ? "write" : "read", old.moment.stream);
        bool replaced = stream && ordered && (writes || !old.writes) && new.start <= old.start &&
                        old.end <= new.end;
        if (!replaced && !clock_covers(&host_clock, old.moment)) block->accesses[kept++] = old;
    }
    block->access_count = kept;
    if (stream) PUSH(block->accesses, block->access_count, new);
    return true;
}

void double_host_access(const void *address, size_t bytes, bool writes) {
    LOCKED;
    memory_access(NULL, address, bytes, writes);
}

static int allocate(void **address, size_t bytes, Pool *pool, Stream *stream, bool pinned) {
    REQUIRE(double_context(), INVALID_CONTEXT);
    REQUIRE(bytes, INVALID_VALUE);
    REQUIRE(bytes <= card_memory() - (pinned ? 0 : card_in_use), OUT_OF_MEMORY);
    if (!first) first = next = reserve_addresses(ADDRESSES);
    REQUIRE(bytes + 512 < ADDRESSES - (next - first), OUT_OF_MEMORY);
    void *parent = pool ? (void *)pool : current_context;
    Block *block = double_create(kind_of(pinned), sizeof(Block), parent);
    *block = (Block){next, bytes, .pool = pool, .context = current_context, .pinned = pinned};
    PUSH(blocks, block_count, block);
    next += (bytes + 511) / 256 * 256;
    /* Fresh memory holds rubbish. Past this length it is left untouched, and so costs nothing. */
    memset(block->start, 0xa5, bytes < 4096 ? bytes : 4096);
    if (!pinned) card_in_use += bytes;
    if (pool && (pool->in_use += bytes) > pool->reserved) pool->reserved = pool->in_use;
    memory_access(stream, block->start, bytes, true);
    *address = block->start;
    return SUCCESS;
}

static int release(void *address, Stream *stream, bool pinned) {
    Block *block = find_block(address);
    if (!block || block->start != address || block->freed || block->pinned != pinned) {
        double_violation("a double or wild free of %p", address);
        return INVALID_VALUE;
    }
    memory_access(stream, address, block->bytes, true);
    block->freed = true;
    free(block->accesses);
    if (!pinned) card_in_use -= block->bytes;
    if (block->pool) block->pool->in_use -= block->bytes;
    uintptr_t from = ((uintptr_t)address + 0xffff) & ~0xfffful;
    uintptr_t to = ((uintptr_t)address + block->bytes) & ~0xfffful;
    if (from < to) madvise((void *)from, to - from, MADV_DONTNEED);
    double_destroy(block, kind_of(pinned));
    return SUCCESS;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    CALL;
    *total = card_memory();
    *available = *total - card_in_use;
    return SUCCESS;
}

int cuMemPoolCreate(Pool **pool, const int *properties) {
    CALL;
    REQUIRE(double_context(), INVALID_CONTEXT);
    REQUIRE(has_pools(), NOT_SUPPORTED);
    /* Pinned, not exportable, on a device, and which. */
    int expected[] = {1, 0, 1, current_context->card};
    REQUIRE(!memcmp(properties, expected, sizeof expected), INVALID_VALUE);
    *pool = double_create("pool", sizeof(Pool), current_context);
    return SUCCESS;
}

int cuMemPoolDestroy(Pool *pool) {
    CALL;
    return double_destroy(pool, "pool") ? SUCCESS : INVALID_HANDLE;
}

int cuMemPoolSetAttribute(Pool *pool, int attribute, void *value) {
    CALL;
    return double_use(pool, "pool") ? SUCCESS : INVALID_HANDLE;
}

int cuMemPoolGetAttribute(Pool *pool, int attribute, uint64_t *value) {
    CALL;
    enum { RESERVED_NOW = 5 };
    REQUIRE(double_use(pool, "pool") && attribute == RESERVED_NOW, INVALID_VALUE);
    *value = pool->reserved;
    return SUCCESS;
}

int cuMemPoolTrimTo(Pool *pool, size_t keep) {
    CALL;
    REQUIRE(double_use(pool, "pool"), INVALID_HANDLE);
    if (keep < pool->reserved) pool->reserved = keep > pool->in_use ? keep : pool->in_use;
    return SUCCESS;
}

int cuMemAllocFromPoolAsync(void **address, size_t bytes, Pool *pool, void *handle) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream && double_use(pool, "pool"), INVALID_HANDLE);
    return allocate(address, bytes, pool, stream, false);
}

int cuMemAllocAsync(void **address, size_t bytes, void *handle) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    return stream ? allocate(address, bytes, NULL, stream, false) : INVALID_HANDLE;
}

int cuMemFreeAsync(void *address, void *handle) {
    CALL;
    Stream *stream = running_stream(__func__, handle);
    REQUIRE(stream && double_launch(__func__, handle), INVALID_HANDLE);
    return release(address, stream, false);
}

int cuMemAlloc_v2(void **address, size_t bytes) {
    CALL;
    return allocate(address, bytes, NULL, NULL, false);
}

/* The driver need not wait for the block's work, so this counts as a write by the host. */
int cuMemFree_v2(void *address) {
    CALL;
    return release(address, NULL, false);
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    CALL;
    return allocate(address, bytes, NULL, NULL, true);
}

int cuMemFreeHost(void *address) {
    CALL;
    return release(address, NULL, true);
}

int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes, void *stream) {
    CALL;
    REQUIRE(double_launch(__func__, stream), INVALID_HANDLE);
    apply(stream, (Effect){.kind = FILL, .target = to, .bytes = bytes, .byte = byte});
    return SUCCESS;
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    CALL;
    REQUIRE(double_launch(__func__, stream), INVALID_HANDLE);
    apply(stream, (Effect){.kind = COPY, .target = to, .source = from, .bytes = bytes});
    return SUCCESS;
}

/* The host's side is checked only if it is pinned. */
static int transfer(const char *call, void *to, const void *from, size_t bytes, void *handle, bool up) {
    Stream *stream = running_stream(call, handle);
    REQUIRE(stream && double_launch(call, handle), INVALID_HANDLE);
    if (!up || is_device_address(from)) REQUIRE(memory_access(stream, from, bytes, false), INVALID_VALUE);
    if (up || is_device_address(to)) REQUIRE(memory_access(stream, to, bytes, true), INVALID_VALUE);
    memcpy(to, from, bytes);
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    CALL;
    return transfer(__func__, to, from, bytes, stream, true);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    CALL;
    return transfer(__func__, to, from, bytes, stream, false);
}
