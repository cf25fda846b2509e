// Finds races in checked mode: two threads use one place, at least one of them changes it, and no
// barrier lies between. The order that the fibers happen to run in makes no difference.
//
// Each place has a cell that remembers who used it last, and how many barriers they had passed.
// Places share cells, which can hide a race and never shows a false one.
#pragma once

#include <sched.h>

#include <type_traits>

#include "../ringkernel/handler/context.cuh"

namespace rk::races {

struct Stamp {
  u64 run;  // Tells one message or phase from the others. Zero for none.
  u32 block, thread, barriers, exchanges, grid_barriers, location;

  bool is_unordered_with(const Stamp& other) const {
    if (run != other.run || (block == other.block && thread == other.thread)) return false;
    if (block != other.block) return grid_barriers == other.grid_barriers;
    const bool is_one_warp = thread / kWarp == other.thread / kWarp;
    return barriers == other.barriers && !(is_one_warp && exchanges != other.exchanges);
  }
};

// Two are enough: if they are of different threads, one is not the thread that comes next.
struct Users {
  Stamp stamps[2];

  void add(const Stamp& now) { stamps[stamps[0].is_unordered_with(now)] = now; }
};

struct Cell {
  const void* place;
  Stamp write;
  u64 value;
  bool is_harmless;  // The write changed nothing, or all who made it gave the same value.
  Users readers, atomics;
};

enum Kind { kRead, kWrite, kUpdate, kAtomic };

inline Cell cells[1 << 18];
inline bool is_locked;

// Lives as long as a body.
struct Scope {
  template <class Ctx>
  explicit Scope(const Ctx& ctx, bool is_grid) {
    const auto& crew = ctx.rk_crew();
    cpu::current->run = (crew.launch.generation << 40) + 2 * crew.grid.position() + is_grid;
    cpu::current->exchanges = cpu::current->grid_barriers = 0;
  }
  ~Scope() { cpu::current->run = 0; }
};

inline void check(const Stamp& earlier, const Stamp& now) {
  if (earlier.is_unordered_with(now))
    checked_outcome()->fail(wire::race_code(earlier.location, now.location));
}

inline void note(const void* place, u32 location, Kind kind, u64 value = 0, bool changes = true) {
  const cpu::Thread& me = *cpu::current;
  if (!me.run) return;
  const Stamp now{me.run,       me.block,         me.index, me.barriers,
                  me.exchanges, me.grid_barriers, location};
  while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE)) sched_yield();
  Cell& cell = cells[(u64(place) / 4 + u64(place) % 4 * 65599) % (sizeof cells / sizeof(Cell))];
  if (cell.place != place) cell = {place};
  const bool agrees = kind == kWrite && cell.write.is_unordered_with(now) && cell.value == value;
  const bool is_harmless = kind == kWrite && (agrees || !changes);
  if (kind == kWrite ? !agrees : kind != kRead || !cell.is_harmless) check(cell.write, now);
  for (u32 i = 0; i < 2; ++i) {
    if (kind != kRead && !is_harmless) check(cell.readers.stamps[i], now);
    if (kind != kAtomic) check(cell.atomics.stamps[i], now);
  }
  if (kind == kRead) cell.readers.add(now);
  if (kind == kAtomic) cell.atomics.add(now);
  if (kind == kWrite || kind == kUpdate)
    cell.write = now, cell.value = value, cell.is_harmless = is_harmless;
  __atomic_clear(&is_locked, __ATOMIC_RELEASE);
}

// What is used of a place. Of a Vector that is its length, since its elements have checks too.
template <class T>
T& used_part(T& place) {
  return place;
}
template <class T, u32 N>
const u32& used_part(const Vector<T, N>& vector) {
  return vector.length_;
}
template <class T, u32 N>
u32& used_part(Vector<T, N>& vector) {
  return vector.length_;
}

// What a use reads. Naming an array or a record reads nothing, unless it is copied.
enum Extent { kNumber, kRecord, kAnything };

template <class T>
T&& use(u32 location, Kind kind, Extent extent, T&& place) {
  if constexpr (std::is_lvalue_reference_v<T>) {
    auto& part = used_part(place);
    using Part = std::remove_reference_t<decltype(part)>;
    if (extent >= (std::is_arithmetic_v<Part> ? kNumber
                   : std::is_class_v<Part>    ? kRecord
                                              : kAnything))
      for (u64 at = 0; at < sizeof(Part); at += alignof(Part))
        note((const u8*)&part + at, location, kind);
  }
  return static_cast<T&&>(place);
}

// A temporary, which sees the value that was stored when its statement ends.
class Write {
 public:
  explicit Write(u32 location) : location_(location) {}

  template <class T>
  T&& operator()(T&& place) {
    if constexpr (std::is_lvalue_reference_v<T>) {
      auto& part = used_part(place);
      start_ = (const u8*)&part, size_ = sizeof part, step_ = alignof(decltype(part));
      before_ = digest();
    }
    return static_cast<T&&>(place);
  }

  ~Write() {
    const u64 value = digest();
    for (u64 at = 0; at < size_; at += step_)
      note(start_ + at, location_, kWrite, value, value != before_);
  }

 private:
  u64 digest() const {
    u64 hash = 0;
    for (u64 at = 0; at < size_; ++at) hash = (hash ^ start_[at]) * 0x100000001b3;
    return hash;
  }

  const u32 location_;
  const u8* start_ = nullptr;
  u64 size_ = 0, step_ = 1, before_ = 0;
};

}  // namespace rk::races
