// Gathers and scatters. Every index is checked, and a bad one is reported and moves nothing.
//
// module indexed:

#include "faults.cuh"
#include "functions.cuh"

// As `Indexed` in ir/lines.rs. A gather moves units of `type` bytes. A scatter without an `order` has no
// two equal indices.
struct Indexed {
    u64 indices, from, order, to, mailbox;
    I64 len, count, inner, extent, strides[3];
    int mode, type, wraps, axis;
};

enum { GATHER, SCATTER, SCATTER_ADD };
constexpr int OWN = 4;

// An element of the list.
struct Item {
    const Indexed& task;
    I64 outer, row, column;

    INLINE Item(const Indexed& task, u64 flat) : task(task) {
        const u64 rows = flat / task.inner;
        outer = rows < task.count ? 0 : rows / task.count, row = rows - outer * task.count, column = flat - rows * task.inner;
    }

    // The number in this item's line of `array`, which is laid out as the indices are.
    INLINE I64 number(u64 array, I64 row) const { return at<I64>(array)[outer * task.strides[0] + row * task.strides[1] + column * task.strides[2]]; }

    // Where an index leads in the table, or -1.
    INLINE I64 place(I64 index) const {
        const u64 wrapped = index < 0 && task.wraps ? index + task.extent : index;
        if (wrapped < task.extent) return (outer * task.extent + wrapped) * task.inner + column;
        report(task.mailbox, BAD_INDEX, index, task.extent, task.axis);
        return -1;
    }
};

INLINE I64 flat(int i) { return (I64(blockIdx.x) * OWN + i) * blockDim.x + threadIdx.x; }

template <int BYTES>
INLINE void gather(const Indexed& task, const I64 (&places)[OWN]) {
    Bits<BYTES> units[OWN] = {};
    UNROLL for (int i = 0; i < OWN; i++) if (places[i] >= 0) units[i] = at<Bits<BYTES>>(task.from)[places[i]];
    UNROLL for (int i = 0; i < OWN; i++) if (flat(i) < task.len) at<Bits<BYTES>>(task.to)[flat(i)] = units[i];
}

// The first of each run of equal indices, in their sorted order, takes all the run's items in turn.
template <class T>
INLINE void scatter(const Indexed& task, const Item& item, I64 place, I64 end, int parts) {
    ROLLED for (int part = 0; part < parts; part++) {
        const auto listed = [&](I64 rank) {
            const I64 row = item.outer * task.count + (task.order ? item.number(task.order, rank) : rank);
            return at<T>(task.from)[(row * task.inner + item.column) * parts + part];
        };
        T* const slot = at<T>(task.to) + place * parts + part;
        T value = task.mode == SCATTER ? listed(end - 1) : *slot;
#pragma unroll 4
        for (I64 rank = task.mode == SCATTER ? end : item.row; rank < end; rank++) value += listed(rank);
        *slot = value;
    }
}

KERNEL(256, 4) run(IN_PLACE const Indexed task) {
    follow_previous_kernel<true>();
    if (task.mode == GATHER) {
        // All indices are loaded before the first is checked, and a thread past the end repeats the first element.
        const auto item = [&](int i) { return Item(task, flat(i) < task.len ? flat(i) : 0); };
        const Item items[OWN] = {item(0), item(1), item(2), item(3)};
        I64 places[OWN];
        UNROLL for (int i = 0; i < OWN; i++) places[i] = items[i].number(task.indices, items[i].row);
        UNROLL for (int i = 0; i < OWN; i++) places[i] = items[i].place(places[i]);
        if (task.type == 16) gather<16>(task, places);
        else if (task.type == 8) gather<8>(task, places);
        else if (task.type == 4) gather<4>(task, places);
        else if (task.type == 2) gather<2>(task, places);
        else gather<1>(task, places);
        return;
    }
    ROLLED for (int i = 0; i < OWN && flat(i) < task.len; i++) {
        const Item item(task, flat(i));
        const auto index = [&](I64 rank) { return item.number(task.indices, task.order ? item.number(task.order, rank) : rank); };
        const I64 own = index(item.row);
        if (task.order && item.row > 0 && index(item.row - 1) == own) continue;
        // The run's end is found by steps that double, and then halve.
        I64 end = item.row + 1, step = 1;
        ROLLED for (bool grows = true; task.order && step > 0; step = grows ? 2 * step : step / 2) {
            if (end + step <= task.count && index(end + step - 1) == own) end += step;
            else grows = false;
        }
        const I64 place = item.place(own);
        if (place < 0) continue;
        const int parts = task.type == TYPE_C64 || task.type == TYPE_C128 ? 2 : 1;
        if (task.type == TYPE_F32 || task.type == TYPE_C64) scatter<float>(task, item, place, end, parts);
        else if (task.type == TYPE_F64 || task.type == TYPE_C128) scatter<double>(task, item, place, end, parts);
        else scatter<u64>(task, item, place, end, parts);
    }
}
