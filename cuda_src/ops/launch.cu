// The ordinary launch of RK_ROUTINE, with a block for each part.
#include "invoke.cuh"

using rk::max_t, rk::product_t, rk::sum_t;
using namespace rk::ops;
using namespace rk::ops::routines;
using P = Part<kTileThreads, RK_WORKSPACE_BYTES>;

RK_ENTRY(kTileThreads, RK_BLOCKS_TOGETHER, StepLaunch, step) {
  invoke<RK_ROUTINE>(P{blockIdx.x, gridDim.x, rk::dynamic_shared()}, {step.words, step.total});
}
