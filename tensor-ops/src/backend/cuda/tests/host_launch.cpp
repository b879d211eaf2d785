// Runs kernel.cu on the CPU:  launch BLOCKS THREADS SHARED_BYTES (FILE MISALIGNMENT)...
//
// Each file holds the memory of one argument, the last being the scalars, and is written back.

#include <unistd.h>

#include "kernel.cu"

namespace host {

char* memory[32];
size_t sizes[32];

template <class T> T argument(int index, T**) { return *reinterpret_cast<T*>(memory[index]); }
template <class T> T* argument(int index, T***) { return reinterpret_cast<T*>(memory[index]); }

template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
    // A braced list is evaluated in order.
    struct Call {
        Call(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
    };
    int next = 0;
    Call{kernel, argument(next++, static_cast<Parameters**>(nullptr))...};
}

void thread_main() {
    call(run);
    threads[threadIdx.x].done = true;
}

void run_block(size_t shared_bytes) {
    constexpr size_t STACK = 1 << 16;
    static char* stacks = static_cast<char*>(malloc(1024 * STACK));
    posix_memalign(reinterpret_cast<void**>(&block_memory), 128, shared_bytes);
    memset(block_memory, 0xff, shared_bytes);
    for (unsigned x = 0; x < blockDim.x; x++) {
        Thread& thread = threads[x];
        thread.done = thread.started = thread.landed = thread.groups = 0;
        getcontext(&thread.context);
        thread.context.uc_stack = {stacks + x * STACK, 0, STACK};
        thread.context.uc_link = &scheduler;
        makecontext(&thread.context, thread_main, 0);
        // The sanitizer would otherwise clear this stack's shadow at every switch.
        thread.context.uc_stack = {};
    }
    // A warp runs as far ahead as the block's barriers let it.
    for (bool running = true; running;) {
        running = false;
        for (unsigned warp = 0; warp < blockDim.x / 32; warp++) {
            for (unsigned round = ~0u; round != warp_barriers[warp].round;) {
                round = warp_barriers[warp].round;
                for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; threadIdx.x++) {
                    if (threads[threadIdx.x].done) continue;
                    running = true;
                    swapcontext(&scheduler, &threads[threadIdx.x].context);
                }
            }
        }
    }
    free(block_memory);
}

}  // namespace host

int main(int count, char** words) {
    alarm(120);
    gridDim.x = atoi(words[1]);
    blockDim.x = atoi(words[2]);
    const int files = (count - 4) / 2;
    for (int index = 0; index < files; index++) {
        FILE* file = fopen(words[4 + 2 * index], "rb");
        const size_t misalignment = atoi(words[5 + 2 * index]);
        fseek(file, 0, SEEK_END);
        host::sizes[index] = ftell(file);
        rewind(file);
        posix_memalign(reinterpret_cast<void**>(&host::memory[index]), 256, host::sizes[index] + misalignment);
        host::memory[index] += misalignment;
        fread(host::memory[index], 1, host::sizes[index], file);
        fclose(file);
    }
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) host::run_block(atoi(words[3]));
    for (int index = 0; index < files; index++) {
        FILE* file = fopen(words[4 + 2 * index], "wb");
        fwrite(host::memory[index], 1, host::sizes[index], file);
        fclose(file);
    }
}
