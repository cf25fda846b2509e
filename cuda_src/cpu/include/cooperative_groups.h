// Blocks and tiles of up to a warp from CUDA's cooperative groups, for the CPU backend.
#pragma once

namespace cooperative_groups {

struct thread_block {
  void sync() const { __syncthreads(); }
  unsigned thread_rank() const { return threadIdx.x; }
  unsigned size() const { return blockDim.x; }
  unsigned num_threads() const { return size(); }
};

template <unsigned kSize>
struct thread_block_tile {
  static_assert(kSize && kSize <= 32 && (kSize & (kSize - 1)) == 0);

  void sync() const { __syncwarp(mask()); }
  unsigned thread_rank() const { return threadIdx.x % kSize; }
  static constexpr unsigned size() { return kSize; }
  static constexpr unsigned num_threads() { return kSize; }
  unsigned meta_group_rank() const { return threadIdx.x / kSize; }
  unsigned meta_group_size() const { return blockDim.x / kSize; }

  template <class T>
  T shfl(T value, int from) const {
    return __shfl_sync(mask(), value, from, kSize);
  }
  template <class T>
  T shfl_up(T value, unsigned by) const {
    return __shfl_up_sync(mask(), value, by, kSize);
  }
  template <class T>
  T shfl_down(T value, unsigned by) const {
    return __shfl_down_sync(mask(), value, by, kSize);
  }
  template <class T>
  T shfl_xor(T value, int bits) const {
    return __shfl_xor_sync(mask(), value, bits, kSize);
  }
  int any(int vote) const { return __any_sync(mask(), vote); }
  int all(int vote) const { return __all_sync(mask(), vote); }
  unsigned ballot(int vote) const { return __ballot_sync(mask(), vote) >> first_lane(); }

 private:
  static unsigned first_lane() { return threadIdx.x % 32 / kSize * kSize; }
  static unsigned mask() { return ~0u >> (32 - kSize) << first_lane(); }
};

inline thread_block this_thread_block() { return {}; }
template <unsigned kSize, class Parent>
thread_block_tile<kSize> tiled_partition(const Parent&) {
  return {};
}
template <class Group>
void sync(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
