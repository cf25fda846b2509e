// One stencil's field, from the macros that ringkernel/_definitions/stencil.py defines.
#include "engine.cuh"

struct rk_field {
  using T = RK_CELL;
  using Z = rk::stencil::Axis<RK_LENGTH_Z, rk::stencil::Edge::RK_EDGE_Z>;
  using Y = rk::stencil::Axis<RK_LENGTH_Y, rk::stencil::Edge::RK_EDGE_Y>;
  using X = rk::stencil::Axis<RK_LENGTH_X, rk::stencil::Edge::RK_EDGE_X>;
  static constexpr int kWide = RK_WIDE, kDeep = RK_DEEP, kRun = RK_RUN, kRadius = RK_RADIUS;
  static constexpr int kTileZ = RK_TILE_Z, kTileX = RK_TILE_X;
  static constexpr int kHaloZ = RK_HALO_Z, kHaloX = RK_HALO_X;
  static constexpr rk::u64 kEdgeBits = RK_EDGE_BITS;

  template <class Neighbours>
  static RK_DEVICE T update(const rk::State&, const Neighbours&, T, int, int, int, long long);
};
using rk_stencil = rk::stencil::Engine<rk_field>;

template <class Tensor>
RK_DEVICE bool rk_has_the_shape(const Tensor& tensor) {
  return tensor.shape(0) == RK_LENGTH_Z && tensor.shape(RK_AXES - 1) == RK_LENGTH_X &&
         tensor.size() == rk_stencil::kCells;
}

// The engine's outer axis is a 2-D field's y.
#if RK_AXES == 2
#define RK_COORDINATES int y, int, int x
#else
#define RK_COORDINATES int z, int y, int x
#endif

#define RK_UPDATE(...)                                                                   \
  template <class rk_neighbours>                                                         \
  RK_DEVICE RK_CELL rk_field::update(const rk::State& state, const rk_neighbours& u,     \
                                     RK_CELL previous, RK_COORDINATES, long long step) { \
    return __VA_ARGS__;                                                                  \
  }
