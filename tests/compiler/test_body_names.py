"""The names that a body can use are a promise, as those in api.txt are.

So a line here may be added, and never lost or changed. The code is compiled and not run: other
tests say what each name does. Between them, the actors use every name that the docs give a body.
"""

import re

import pytest

import ringkernel as rk
from ringkernel._compiler import host, nvrtc
from ringkernel._compiler.generate import generate
from ringkernel._compiler.plan import plan_launch

OPERATIONS = ["sum", "product", "min", "max", "bit_and", "bit_or", "bit_xor"]

HELPERS = """
    template <class A, class B> constexpr bool kSame = false;
    template <class A> constexpr bool kSame<A, A> = true;
    #define IS(value, ...) static_assert(kSame<decltype(value), __VA_ARGS__>)
"""
IN_EVERY_BODY = """
    IS(state, rk::State&);
    IS(shared, rk::Shared&);
    IS(local, rk::Local&);
    IS(emit.tick(rk::emits::tick{}), bool);
    IS(ctx.rank(), int);
    IS(ctx.size(), int);
    IS(ctx.leader(), bool);
    IS(ctx.now(), long long);
    for (auto i : ctx.range(3)) { IS(i, int); }
    for (auto i : ctx.range(3ll)) { IS(i, long long); }
    IS(ctx.block_reduce(rk::sum, 1.f), float);
"""
UNLESS_IN_A_PHASE = f"""
    ctx.sync();
    IS(ctx.reduce(rk::sum, 1.0), double);
    {" ".join(f"IS(ctx.all_reduce(rk::{name}, 1u), unsigned);" for name in OPERATIONS)}
"""
WITH_A_MESSAGE = """
    IS(request, const int&);
    IS(reply, float&);
    IS(ctx.instance(), int);
    IS(ctx.clock(), unsigned long long);
    ctx.fail(1);
"""
IN_A_HANDLER = """
    IS(send.out(rk::sends::out{}), bool);
    IS(send.out(1, 2), bool);
    IS(ctx.resumed_at(), long long);
    IS(ctx.give_way(1), bool);
"""
IN_A_PHASE = """
    IS(part.sum, int);
    IS(total.sum, int);
    IS(turn, const long long);
"""
TYPES = """
    auto& vector = state.vector;
    IS(vector, rk::Vector<float, 4>&);
    vector = vector, vector.resize(2), vector.clear();
    IS(vector.size() + vector.max_size(), int);
    IS(vector.empty(), bool);
    IS(vector.push_back(1), bool);
    IS(vector[0], float&);
    IS(vector.data(), float*);
    IS(vector.begin(), float*);
    IS(vector.end(), float*);

    auto& tensor = state.tensor;
    IS(tensor, rk::Tensor<float, 2>&);
    IS(state.readonly, rk::Tensor<const __half, 1>);
    IS(tensor.ndim(), int);
    IS(tensor.shape(0), long long);
    IS(tensor.size(), long long);
    IS(tensor.empty(), bool);
    IS(tensor[0], float&);
    IS(tensor(0, 1), float&);
    IS(tensor.data(), float*);
    IS(tensor.begin(), float*);
    IS(tensor.end(), float*);

    auto& z = state.z;
    IS(z, rk::complex<float>&);
    z = -conj(z) + z - z * z / rk::complex<float>(z.real, z.imag);
    z += z, z -= z, z *= z, z /= z;
    IS(abs(z) + arg(z) + norm(z), float);
    IS(z == z || z != z, bool);
"""
BUILT_IN = """
    IS(rk::clock_ns(), unsigned long long);
    static_assert(sizeof(int8_t) + sizeof(int16_t) + sizeof(int32_t) + sizeof(int64_t) == 15);
    static_assert(sizeof(uint8_t) + sizeof(uint16_t) + sizeof(uint32_t) + sizeof(uint64_t) == 15);
    static_assert(INT_MIN < 0 && INT_MAX < UINT_MAX && M_E < M_PI);
    static_assert(DBL_MIN < FLT_MIN && DBL_EPSILON < FLT_EPSILON && FLT_MAX < DBL_MAX);
    assert(fmaxf(NAN, INFINITY) > 0);
    printf("%d", 1);
    #if defined(RINGKERNEL_CPU) == defined(__CUDA_ARCH__)
    #error
    #endif
"""
# Only declared: test_ops_requests.py compiles and runs the ops' own code, which takes far longer.
OPS = """
    namespace ops = rk::ops;
    float *const x = nullptr, eps = 0;
    const ops::Attention shape{1, 2, 3, 4}, with_all{1, 2, 3, 4, true, 0.5f};
    IS(ops::relu(eps) + ops::sigmoid(eps) + ops::gelu(eps) + ops::gelu_tanh(eps), float);
    IS(ops::sum(ctx, x, 1) + ops::max(ctx, x, 1), float);
    using Calls = decltype(
        ops::add(ctx, x, x, x, 1), ops::multiply(ctx, x, x, x, 1),
        ops::relu(ctx, x, x, 1), ops::sigmoid(ctx, x, x, 1),
        ops::gelu(ctx, x, x, 1), ops::gelu_tanh(ctx, x, x, 1), ops::softmax(ctx, x, x, 1, 2),
        ops::layer_norm(ctx, x, x, 1, 2), ops::layer_norm(ctx, x, x, 1, 2, nullptr, x, eps),
        ops::rms_norm(ctx, x, x, 1, 2), ops::rms_norm(ctx, x, x, 1, 2, nullptr, eps),
        ops::channel_moments(ctx, x, x, x, 1, 2, 3), ops::batch_norm(ctx, x, x, 1, 2, 3, x, x),
        ops::batch_norm(ctx, x, x, 1, 2, 3, x, x, nullptr, x, eps),
        ops::gemm(ctx, x, x, x, 1, 2, 3), ops::gemm(ctx, x, x, x, 1, 2, 3, 1, 0),
        ops::gemm_tiled(ctx, shared, x, x, x, 1, 2, 3),
        ops::gemm_tiled(ctx, shared, x, x, x, 1, 2, 3, 1, 0),
        ops::gemv(ctx, true, 1, 2, 1, x, 2, x, 1, 0, x, 1),
        ops::ger(ctx, 1, 2, 1, x, 1, x, 1, x, 2),
        ops::attention(ctx, shared, with_all, x, x, x, x),
        ops::flash_attention<64>(ctx, shared, shape, x, x, x, x),
        ops::flash_attention<128>(ctx, shared, shape, x, x, x, x, x),
        ops::flash_attention_backward<64>(ctx, shared, shape, x, x, x, x, x, x, x, x, x, x));
"""

MESSAGE = {"request": "i4", "reply": "f4"}
HOOK = IN_EVERY_BODY + UNLESS_IN_A_PHASE
PHASE = rk.Phase(
    IN_EVERY_BODY + WITH_A_MESSAGE + IN_A_PHASE,
    reduces={name: (name, "i4") for name in OPERATIONS},
    until="request + total.sum > turn",
)
ACTORS = {
    "actor": rk.Actor(
        {
            **{
                scope: rk.Handler(HOOK + WITH_A_MESSAGE + IN_A_HANDLER, scope=scope, **MESSAGE)
                for scope in ("thread", "block", "grid")
            },
            "job": rk.Job({"only": PHASE}, **MESSAGE),
            "helpers": rk.Handler(TYPES + BUILT_IN + OPS, scope="block"),
        },
        state={
            "vector": rk.Vector("f4", 4),
            "tensor": rk.Tensor("f4", 2),
            "readonly": rk.Tensor("f2", 1, readonly=True),
            "z": "c8",
        },
        emits={"tick": "i8"},
        sends={"out": "i4"},
        preamble=['#include "ringkernel/ops.cuh"', HELPERS],
        shared=("u1", 64),
        local="i4",
        resume=HOOK,
        suspend=HOOK,
    ),
    "stencil": rk.Stencil(
        "u(0, 0, -1) + previous + state.rate * (x + y + z + step)",
        shape=(1, 1, 1),
        state=[("rate", "f4")],
    ),
}


@pytest.mark.parametrize("compiler", ["nvrtc", "host"])
@pytest.mark.parametrize("name", ACTORS)
def test_a_cpp_body_has_its_documented_names(name, compiler):
    unit = generate(plan_launch(ACTORS[name], threads=32, blocks=2))
    assert nvrtc.compile_cubin(unit, 90) if compiler == "nvrtc" else host.compile_library(unit)


PARAMETERS = {"state", "shared", "local", "emit", "ctx"}
PARAMETERS_WITH_A_MESSAGE = {"request", "reply", "send"}
CTX = {
    *("rank", "size", "leader", "now", "range", "sync", "shared_array"),
    *("reduce", "all_reduce", "block_reduce"),
    *("atomic_add", "atomic_min", "atomic_max", "atomic_and", "atomic_or", "atomic_xor"),
    *("atomic_exchange", "atomic_cas"),
}
CTX_WITH_A_MESSAGE = {"instance", "clock", "fail", "give_way", "resumed_at"}


def offered(**bodies):
    """The names that a refusal lists in place of a wrong one."""
    with pytest.raises(rk.CompileError) as caught:
        rk.Actor({"go": rk.Handler(bodies.pop("body", ""))}, **bodies)
    listed = re.search(r"(?:it has|one of) ([^\])\n]*)", str(caught.value))[1]
    return set(re.findall(r"\w+", listed))


def test_a_python_body_has_the_pinned_names():
    def wrong_parameter(unknown):
        pass

    def wrong_method(ctx):
        ctx.unknown()

    def wrong_operation(ctx):
        ctx.reduce("unknown", 1)

    assert offered(resume=wrong_parameter) == PARAMETERS
    assert offered(body=wrong_parameter) == PARAMETERS | PARAMETERS_WITH_A_MESSAGE
    assert offered(resume=wrong_method) == CTX
    assert offered(body=wrong_method) == CTX | CTX_WITH_A_MESSAGE
    assert offered(body=wrong_operation) == set(OPERATIONS)
