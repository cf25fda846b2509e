// Tiles of matrices in shared memory, and a warp's products of them.
//
// From sm_80 on, tiles arrive while the block works and float16 is multiplied by the tensor cores.
// Everywhere else the same sums are made with ordinary arithmetic, in the same threads.
#pragma once

#include <cuda_fp16.h>

#include "part.cuh"
#include "steps.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define RK_HAS_AMPERE 1
#else
#define RK_HAS_AMPERE 0
#endif

namespace rk::ops::routines {

// Starts to copy 4 or 16 bytes from device memory to shared memory, or zeroes unless `wanted`.
template <u32 kBytes>
RK_DEVICE void start_copy(void* to, const void* from, bool wanted) {
#if RK_HAS_AMPERE
  const u32 address = u32(__cvta_generic_to_shared(to)), bytes = wanted ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
  }
#else
  struct __attribute__((aligned(kBytes), may_alias)) Bytes {
    u32 words[kBytes / 4];
  };
  *(Bytes*)to = wanted ? *(const Bytes*)from : Bytes{};
#endif
}

// The copies started since the last call become a group.
RK_DEVICE void close_group() {
#if RK_HAS_AMPERE
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// A barrier, after which all groups but the latest `kPending` have arrived.
template <u32 kPending>
RK_DEVICE void await_groups() {
#if RK_HAS_AMPERE
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

template <class T, u32 kRows, u32 kColumns>
struct alignas(16) Tile {
  static constexpr u32 kUnit = 16 / sizeof(T);
  static constexpr u32 kStride = kColumns + kTilePadding / sizeof(T);
  T at[kRows][kStride];

  // Starts to fill it from a corner with `rows` and `columns` left, in a matrix `width` wide. What
  // lies past those becomes zero.
  RK_DEVICE void fetch(const T* corner, i64 width, i64 rows, i64 columns) {
    constexpr u32 kAcross = kColumns / kUnit, kDown = kTileThreads / kAcross;
    if (u64(corner) % 16 == 0 && width % kUnit == 0) {
      const u32 column = threadIdx.x % kAcross * kUnit, top = threadIdx.x / kAcross;
      const u32 height = column < columns ? u32(least<i64>(rows, kRows)) : 0;
      const T* from = corner + top * width + column;
      RK_UNROLL
      for (u32 row = 0; row < kRows; row += kDown, from += kDown * width) {
        const bool wanted = top + row < height;
        if (kRows % kDown == 0 || top + row < kRows)
          start_copy<16>(&at[top + row][column], wanted ? from : corner, wanted);
      }
      return;
    }
    RK_NO_UNROLL
    for (u32 i = threadIdx.x; i < kRows * kColumns; i += kTileThreads) {
      const u32 row = i / kColumns, column = i % kColumns;
      at[row][column] = row < rows && column < columns ? corner[row * width + column] : T(0.f);
    }
  }
};

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T at[2];
};

// A warp's matrix of 16 kDown by 8 kAcross floats, spread over its lanes as the tensor cores do it.
template <u32 kDown, u32 kAcross>
struct Sums {
  float at[kDown][kAcross][4] = {};

  static RK_DEVICE u32 row(u32 down, u32 e) {
    return 16 * down + e / 2 * 8 + threadIdx.x % kWarp / 4;
  }
  static RK_DEVICE u32 column(u32 across, u32 e) {
    return 8 * across + threadIdx.x % 4 * 2 + e % 2;
  }

  // Calls visit(value, row, column, half), where `half` tells a lane's two rows of a band apart.
  template <class Visit>
  RK_DEVICE void each(Visit visit) {
    RK_UNROLL
    for (u32 k = 0; k < kDown * kAcross * 4; ++k) {
      const u32 down = k / 4 / kAcross, across = k / 4 % kAcross, e = k % 4;
      visit(at[down][across][e], row(down, e), column(across, e), e / 2);
    }
  }

  // Stores what lies within `rows` and `columns`, in a matrix `width` wide.
  template <class T>
  RK_DEVICE void store(T* corner, i64 width, i64 rows, i64 columns) const {
    const bool in_pairs = u64(corner) % sizeof(Pair<T>) == 0 && width % 2 == 0;
    RK_UNROLL
    for (u32 k = 0; k < kDown * kAcross * 4; k += 2) {
      const u32 down = k / 4 / kAcross, across = k / 4 % kAcross, e = k % 4;
      if (row(down, e) >= rows || column(across, e) >= columns) continue;
      T* const to = corner + row(down, e) * width + column(across, e);
      const Pair<T> pair{{T(at[down][across][e]), T(at[down][across][e + 1])}};
      if (in_pairs) {
        *(Pair<T>*)to = pair;
      } else {
        to[0] = pair.at[0];
        if (column(across, e + 1) < columns) to[1] = pair.at[1];
      }
    }
  }

  // += a b, over kDepth. With `kTransposed`, `b` has a row for each column of the result.
  template <u32 kDepth, bool kTransposed, class T, u32 kA, u32 kB>
  RK_DEVICE void add_product(const T (*a)[kA], const T (*b)[kB], u32 b_column = 0) {
#if RK_HAS_AMPERE
    if constexpr (sizeof(T) == 2) {
      RK_UNROLL
      for (u32 k = 0; k < kDepth; k += 16) {
        u32 left[kDown][4];
        RK_UNROLL
        for (u32 down = 0; down < kDown; ++down)
          load_matrices<false>(left[down], &a[16 * down + lane() % 16][k + lane() / 16 * 8]);
        multiply<kTransposed>(left, b, k, b_column);
      }
      return;
    }
#endif
    RK_NO_UNROLL
    for (u32 k = 0; k < kDepth; k += kPack) {
      Pack<T> left[kDown][2];
      RK_UNROLL
      for (u32 i = 0; i < 2 * kDown; ++i)
        left[i / 2][i % 2] = *(const Pack<T>*)&a[row(i / 2, i % 2 * 2)][k];
      RK_UNROLL
      for (u32 across = 0; across < kAcross; ++across) {
        const u32 own = b_column + column(across, 0);
        Pack<T> right[2];
        RK_UNROLL
        for (u32 i = 0; i < (kTransposed ? 2 : kPack); ++i) {
          if constexpr (kTransposed) {
            right[i] = *(const Pack<T>*)&b[own + i][k];
          } else {
            const Pair<T> pair = *(const Pair<T>*)&b[k + i][own];
            right[0].at[i] = pair.at[0];
            right[1].at[i] = pair.at[1];
          }
        }
        RK_UNROLL
        for (u32 n = 0; n < kPack * kDown * 4; ++n) {
          const u32 i = n / (kDown * 4), down = n / 4 % kDown, e = n % 4;
          at[down][across][e] += left[down][e / 2][i] * right[e % 2][i];
        }
      }
    }
  }

  // += a b, where `a` is an earlier product.
  template <u32 kOthers, class T, u32 kB>
  RK_DEVICE void add_product(const Sums<1, kOthers>& a, const T (*b)[kB]) {
    static_assert(kDown == 1);
#if RK_HAS_AMPERE
    if constexpr (sizeof(T) == 2) {
      RK_UNROLL
      for (u32 k = 0; k < kOthers; k += 2) {
        u32 left[1][4];
        RK_UNROLL
        for (u32 i = 0; i < 4; ++i) {
          const float* const pair = &a.at[0][k + i / 2][i % 2 * 2];
          left[0][i] = bit_cast<u32>(__floats2half2_rn(pair[0], pair[1]));
        }
        multiply<false>(left, b, 8 * k, 0);
      }
      return;
    }
#endif
    RK_NO_UNROLL
    for (u32 owner = 0; owner < 4; ++owner) {
      RK_UNROLL
      for (u32 k = 0; k < 2 * kOthers; ++k) {
        const float upper = __shfl_sync(kAllLanes, a.at[0][k / 2][k % 2], owner, 4);
        const float lower = __shfl_sync(kAllLanes, a.at[0][k / 2][2 + k % 2], owner, 4);
        RK_UNROLL
        for (u32 across = 0; across < kAcross; ++across) {
          const auto pair = *(const Pair<T>*)&b[k / 2 * 8 + 2 * owner + k % 2][column(across, 0)];
          RK_UNROLL
          for (u32 e = 0; e < 4; ++e)
            at[0][across][e] += (e / 2 ? lower : upper) * float(pair.at[e % 2]);
        }
      }
    }
  }

#if RK_HAS_AMPERE
 private:
  static RK_DEVICE u32 lane() { return threadIdx.x % kWarp; }

  // Four matrices of 8 by 8 halves. Each lane gives the address of one of their rows.
  template <bool kTurned>
  static RK_DEVICE void load_matrices(u32 (&to)[4], const __half* row) {
    const u32 address = u32(__cvta_generic_to_shared(row));
    if constexpr (kTurned) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(address));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(address));
    }
  }

  // Over the 16 steps of depth from `k` on.
  template <bool kTransposed, u32 kB>
  RK_DEVICE void multiply(const u32 (&left)[kDown][4], const __half (*b)[kB], u32 k, u32 b_column) {
    RK_UNROLL
    for (u32 across = 0; across < kAcross; across += 2) {
      const u32 first = b_column + 8 * across + lane() / 16 * 8;
      u32 right[4];
      load_matrices<!kTransposed>(right, kTransposed ? &b[first + lane() % 8][k + (lane() & 8)]
                                                     : &b[k + lane() % 16][first]);
      RK_UNROLL
      for (u32 n = 0; n < 2 * kDown; ++n) {
        const u32(&a)[4] = left[n / 2];
        float (&sums)[4] = at[n / 2][across + n % 2];
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(right[n % 2 * 2]),
              "r"(right[n % 2 * 2 + 1]));
      }
    }
  }
#endif
};

}  // namespace rk::ops::routines

#undef RK_HAS_AMPERE
