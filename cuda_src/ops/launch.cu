// The ordinary launch of RK_ROUTINE, with a block for each part.
#include "invoke.cuh"

using rk::max_t, rk::product_t, rk::sum_t;
using namespace rk::ops;
using namespace rk::ops::routines;
using P = Part<kTileThreads, RK_WORKSPACE_BYTES>;

struct Order {
  float* total;
  rk::u64 words[RK_MOST_ARGUMENTS];
};

RK_ENTRY(kTileThreads, RK_BLOCKS_TOGETHER, Order, order) {
  invoke<RK_ROUTINE>(P{blockIdx.x, gridDim.x, rk::dynamic_shared()}, {order.words, order.total});
}
