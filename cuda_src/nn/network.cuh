// The handlers and hooks of a network. `Model`, which ringkernel/nn/_code.py writes, has its
// layers.
//
// A step's inputs lie at the start of the values: a row of the request, then the hidden state. Only
// block 0 reads or writes the state, so the others need to know nothing of instances.
#pragma once

namespace rk::nn {

constexpr int kNobody = -1;

RK_DEVICE void preload(const State& state, Shared& shared, Local& local, const rk_team& ctx) {
  if (ctx.leader()) shared.weights = u64(state.weights.data());
  for (u32 i : ctx.range(RK_VECTORS_ON_CHIP)) shared.vectors[i] = state.weights[i];
  ctx.sync();
  Model::fetch(shared, local);
}

RK_DEVICE void resume(Local& local, const rk_team& ctx) {
  // Block 0 posts nothing before every block has come back from here.
  local.stamp = stamp_of(load_relaxed_device(ctx.rk_scratch()));
  local.instance = kNobody;
}

RK_DEVICE void assist(Shared& shared, Local& local, const rk_team& ctx) {
  const auto take = [&](u32 cell, float value) { shared.values[cell] = value; };
  const auto is_over = [&] { return ctx.rk_has_order(); };
  while (Exchange{ctx.rk_scratch(), local.stamp + 1}.gather<Model::kInputs>(take, is_over)) {
    ++local.stamp;
    ctx.sync();
    Model::run<false>({shared, local, ctx.rk_scratch()});
  }
}

template <class Ctx>
RK_DEVICE void forward(const float* request, float* reply, State& state, Shared& shared,
                       Local& local, const Ctx& ctx) {
  float* const values = shared.values;
  if (Model::kInputs > round_up(Model::kInputWidth, kPack) && local.instance != ctx.instance()) {
    Model::each_hidden(state, [&](auto& field, u32 old, u32) {
      each_index<sizeof field / sizeof(float)>([&](u32 i) { values[old + i] = field[i]; });
    });
    local.instance = ctx.instance();
    ctx.sync();
  }
  RK_NO_UNROLL
  for (u32 row = 0; row < Model::kRows; ++row) {
    if (row) ctx.sync();
    const Exchange inputs{ctx.rk_scratch(), ++local.stamp};
    each_index<Model::kIsSpread ? Model::kInputs : Model::kInputWidth>([&](u32 i) {
      if (i < Model::kInputWidth) values[i] = request[row * Model::kInputWidth + i];
      if (Model::kIsSpread) inputs.post(i, values[i]);
    });
    ctx.sync();
    Model::run<true>({shared, local, ctx.rk_scratch()});
    float* const to = reply + (Model::kAnswersEachRow ? row * Model::kOutputWidth : 0);
    each_index<Model::kOutputWidth>([&](u32 i) { to[i] = values[Model::kOutputAt + i]; });
    Model::each_hidden(state, [&](auto& field, u32 old, u32 fresh) {
      each_index<sizeof field / sizeof(float)>(
          [&](u32 i) { field[i] = values[old + i] = values[fresh + i]; });
    });
  }
}

RK_DEVICE void reset(State& state, Local& local) {
  Model::each_hidden(state, [&](auto& field, u32, u32) {
    each_index<sizeof field / sizeof(float)>([&](u32 i) { field[i] = 0; });
  });
  local.instance = kNobody;
}

}  // namespace rk::nn
