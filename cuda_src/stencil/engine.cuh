// Steps a field by an update expression. A 2-D field is a 3-D one with a middle axis of length 1.
//
// A thread works on a strip: a 16-byte pack of cells along x, a few deep along z. The expression's
// offsets are constants, so the compiler loads each neighbour that a strip needs just once.
//
// A field that fits on the chip is tiled. Each block takes a tile with a halo into shared memory,
// steps it several times while the halo wears away, and exchanges it through device memory. Any
// other field streams through the caches, one step for each barrier.
#pragma once

#include "ringkernel/prelude.cuh"
#include "ringkernel/handler/reduce.cuh"

namespace rk::stencil {

enum class Edge { kFixed, kPeriodic, kReflecting };

template <int kCells, Edge kEdge>
struct Axis {
  static constexpr int kLength = kCells;
  static constexpr bool kIsFixed = kEdge == Edge::kFixed;

  static RK_DEVICE bool has(int i) { return u32(i) < u32(kLength); }
  static RK_DEVICE bool is_fixed(int i) { return kIsFixed && !has(i); }
  // The cell that stands for `i`. Past a fixed edge, any that is safe to load.
  static RK_DEVICE int fold(int i) {
    if (kIsFixed) return most(0, least(i, kLength - 1));
    constexpr int kPeriod = kEdge == Edge::kPeriodic ? kLength : 2 * kLength;
    const int at = int(u32(i + (kMaxHalo + kPeriod - 1) / kPeriod * kPeriod) % kPeriod);
    return at < kLength ? at : kPeriod - 1 - at;
  }
  // The same, within a tile's `span` cells from `origin`. Its rim reads anything, and wears away.
  static RK_DEVICE int fold_into(int i, int origin, int span) {
    return most(0, least((kEdge == Edge::kReflecting ? fold(i) : i) - origin, span - 1));
  }

 private:
  static constexpr int kMaxHalo = 128;
};

// `Field` has the type T, the axes Z, Y and X, the constants of ringkernel/_definitions/stencil.py,
// and the function `update`.
template <class Field>
class Engine {
  using T = typename Field::T;
  using Z = typename Field::Z;
  using Y = typename Field::Y;
  using X = typename Field::X;
  static constexpr int kWide = Field::kWide, kDeep = Field::kDeep;

 public:
  static constexpr int kCells = Z::kLength * Y::kLength * X::kLength;

  // Level `now` is the field, and level `now ^ 1` is the field one step earlier.
  template <class State>
  static RK_DEVICE T* level(State& state, int index) {
    return (T*)state.levels[index];
  }

  // The index of a cell, or -1 if there is none at these coordinates.
  template <u64 kAxes>
  static RK_DEVICE int find(const int (&at)[kAxes]) {
    const int z = at[0], y = kAxes == 3 ? at[1] : 0, x = at[kAxes - 1];
    return Z::has(z) && Y::has(y) && X::has(x) ? Whole::row(z, y) + x : -1;
  }

  template <class State, class Context>
  static RK_DEVICE u64 step(State& state, u64 count, const Context& ctx) {
    int now = state.now;
    u64 clock = state.steps;
    for (u64 done = ctx.resumed_at(); done < count;) {
      int steps = 1;
      if constexpr (Field::kRun > 1) {
        steps = int(least<u64>(count - done, Field::kRun));
        step_tile(state, now, clock, steps);
        now ^= 2;
      } else {
        step_stream(state, now, clock, ctx);
        now ^= 1;
      }
      clock += steps;
      if (ctx.give_way(done += steps)) break;
    }
    if (ctx.leader()) {
      state.now = now;
      state.steps = clock;
    }
    return clock;
  }

 private:
  struct alignas(kWide * sizeof(T)) Pack {
    T cells[kWide];
  };
  struct Strip {
    Pack packs[kDeep];
  };

  struct Whole {
    const T* cells;
    u32 token = settled(0u);

    static RK_DEVICE int row(int z, int y) {
      return (Z::fold(z) * Y::kLength + Y::fold(y)) * X::kLength;
    }
    static RK_DEVICE int column(int x) { return X::fold(x); }

    // Left to itself, the compiler loads the cells one by one. It merges equal statements of this
    // kind, and `token` keeps them behind the barrier.
    RK_DEVICE Pack pack(const T* row, int x) const {
#ifndef RINGKERNEL_CPU
      if constexpr (sizeof(Pack) == sizeof(Unit)) {
        Unit unit;
        asm("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
            : "=r"(unit.words[0]), "=r"(unit.words[1]), "=r"(unit.words[2]), "=r"(unit.words[3])
            : "l"(row + x), "r"(token));
        return bit_cast<Pack>(unit);
      }
#endif
      return *(const Pack*)(row + x);
    }
  };

  static constexpr int kRows = Field::kTileZ + 2 * Field::kHaloZ;
  static constexpr int kColumns = Field::kTileX + 2 * Field::kHaloX;
  struct Tile {
    const T* cells;
    int first_z, first_x;
    RK_DEVICE int row(int z, int) const { return Z::fold_into(z, first_z, kRows) * kColumns; }
    RK_DEVICE int column(int x) const { return X::fold_into(x, first_x, kColumns); }
    RK_DEVICE Pack pack(const T* row, int x) const { return *(const Pack*)(row + x - first_x); }
  };

  // The `u` of the expression, for cell `lane` of the pack at (z, y, x).
  template <class Source>
  struct Neighbours {
    const Source& source;
    int z, y, x, lane;

    RK_DEVICE T operator()(int dz, int dy, int dx) const {
      // An offset that the host did not find, in a header say, would reach past a tile's halo.
      if (most(most(abs(dz), abs(dy)), abs(dx)) > Field::kRadius) return T(NAN);
      const T* row = source.cells + source.row(z + dz, y + dy);
      const int at = lane + dx;
      const bool in_pack = at >= 0 && at < kWide;
      T value = in_pack ? T() : row[source.column(x + at)];
      const Pack pack = source.pack(row, x);
      RK_UNROLL
      for (int k = 0; k < kWide; ++k) value = k == at ? pack.cells[k] : value;
      const bool fixed = (dz && Z::is_fixed(z + dz)) | (dy && Y::is_fixed(y + dy)) |
                         (!in_pack && X::is_fixed(x + at));
      // A plain choice would make the load conditional, and so break up its pack.
      if ((dz && Z::kIsFixed) || (dy && Y::kIsFixed) || (!in_pack && X::kIsFixed)) {
        const u64 half = opaque(-u32(fixed));
        const auto mask = Bits<T>(half << 32 | half);
        return bit_cast<T>((bit_cast<Bits<T>>(value) & ~mask) | (Bits<T>(Field::kEdgeBits) & mask));
      }
      return value;
    }
    RK_DEVICE T operator()(int dy, int dx) const { return (*this)(dy, 0, dx); }
  };

  template <class State, class Source>
  static RK_DEVICE Strip advance(const State& state, const Source& source, const Strip& previous,
                                 int z, int y, int x, u64 clock) {
    Strip next;
    RK_UNROLL
    for (int k = 0; k < kDeep; ++k) {
      RK_UNROLL
      for (int lane = 0; lane < kWide; ++lane) {
        next.packs[k].cells[lane] = Field::update(
            state, Neighbours<Source>{source, z + k, y, x, lane}, previous.packs[k].cells[lane],
            Z::fold(z + k), y, X::fold(x + lane), clock);
      }
    }
    // Nor may a conditional store take its own loads with it.
    RK_UNROLL
    for (Pack& pack : next.packs) {
      RK_UNROLL
      for (T& cell : pack.cells) cell = bit_cast<T>(settled(bit_cast<Bits<T>>(cell)));
    }
    return next;
  }

  static RK_DEVICE Strip load(const T* cells, int z, int y, int x) {
    Strip strip;
    RK_UNROLL
    for (int k = 0; k < kDeep; ++k)
      strip.packs[k] = *(const Pack*)(cells + Whole::row(z + k, y) + x);
    return strip;
  }

  // Stores the packs from `first_z` to before `end_z`.
  static RK_DEVICE void store(T* cells, const Strip& strip, int z, int y, int x, int first_z,
                              int end_z) {
    RK_UNROLL
    for (int k = 0; k < kDeep; ++k) {
      if (z + k >= first_z && z + k < end_z)
        *(Pack*)(cells + ((z + k) * Y::kLength + y) * X::kLength + x) = strip.packs[k];
    }
  }

  // Only a cell's own thread reads its earlier value, so the next one can take its place.
  template <class State, class Context>
  static RK_DEVICE void step_stream(State& state, int now, u64 clock, const Context& ctx) {
    constexpr u32 kAcross = X::kLength / kWide, kPerSlab = Y::kLength * kAcross;
    const Whole source{level(state, now)};
    T* const other = level(state, now ^ 1);
    for (const u32 strip : ctx.range((Z::kLength + kDeep - 1) / kDeep * kPerSlab)) {
      const int z = strip / kPerSlab * kDeep, y = strip % kPerSlab / kAcross;
      const int x = strip % kAcross * kWide;
      const Strip next = advance(state, source, load(other, z, y, x), z, y, x, clock);
      store(other, next, z, y, x, 0, Z::kLength);
    }
  }

  // Reads one pair of levels and writes the other, since some block may still be reading its halo.
  template <class State>
  static RK_DEVICE void step_tile(State& state, int now, u64 clock, int steps) {
    constexpr u32 kAcross = kColumns / kWide, kStrips = kRows / kDeep * kAcross;
    constexpr u32 kTilesAcross = (X::kLength + Field::kTileX - 1) / Field::kTileX;
    __shared__ Pack tiles[2][kRows * kAcross];
    const int tile_z = blockIdx.x / kTilesAcross * Field::kTileZ;
    const int tile_x = blockIdx.x % kTilesAcross * Field::kTileX;
    if (tile_z >= Z::kLength) return;

    const bool works = threadIdx.x < kStrips;
    const int row = threadIdx.x / kAcross * kDeep, across = threadIdx.x % kAcross;
    const int first_z = tile_z - Field::kHaloZ, first_x = tile_x - Field::kHaloX;
    const int z = first_z + row, x = first_x + across * kWide;
    const int home = X::fold(x) / kWide * kWide;
    Strip current = load(level(state, now), z, 0, home);
    Strip previous = load(level(state, now ^ 1), z, 0, home);
    for (int step = 0; step < steps; ++step) {
      RK_UNROLL
      for (int k = 0; k < kDeep; ++k)
        if (works) tiles[step % 2][(row + k) * kAcross + across] = current.packs[k];
      __syncthreads();
      const Tile source{(const T*)tiles[step % 2], first_z, first_x};
      const Strip next = advance(state, source, previous, z, 0, x, clock + step);
      previous = current;
      current = next;
    }
    if (!works || x < tile_x || x >= least(tile_x + Field::kTileX, X::kLength)) return;
    const int end_z = least(tile_z + Field::kTileZ, Z::kLength);
    store(level(state, now ^ 2), current, z, 0, x, tile_z, end_z);
    store(level(state, now ^ 3), previous, z, 0, x, tile_z, end_z);
  }
};

}  // namespace rk::stencil
