"""Actors that several test files use. Sharing them keeps compilations few."""

import functools
import math

import numpy as np

import ringkernel as rk

amplifier = rk.Actor(
    state=[("gain", "f4"), ("calls", "u8")],
    handlers={
        "scale": rk.Handler(
            request=("f4", 16),
            reply=("f4", 16),
            scope="block",
            body="""
                for (int i : ctx.range(16)) reply[i] = state.gain * request[i];
                if (ctx.leader()) state.calls += 1;
            """,
        ),
    },
)

counter = rk.Actor(
    state=[("total", "i8")],
    emits={"tick": "i8"},
    handlers={
        "add": rk.Handler("reply = state.total += request;", request="i8", reply="i8"),
        "fail": rk.Handler(
            "state.total += 1; reply = 7; ctx.fail(request);", request="i4", reply="i8"
        ),
        "tick": rk.Handler(
            "for (int i = 0; i < request; ++i) reply += emit.tick(state.total++);",
            request="i4",
            reply="i4",
        ),
        "sleep": rk.Handler(
            """
            const auto until = rk::clock_ns() + (unsigned long long)(request * 1e9);
            while (rk::clock_ns() < until) __nanosleep(1000);
            """,
            request="f8",
        ),
        "poke": rk.Handler("*(volatile int*)request = 1;", request="u8"),
        "trap": rk.Handler("__trap();"),
    },
)

archive = rk.Actor(
    state=[
        ("count", "u2"),
        ("point", [("at", "f8", 2), ("phase", "c8")]),
        ("recent", rk.Vector("i4", 5)),
        ("table", rk.Tensor("f4", 2)),
        ("inner", [("row", rk.Tensor("f4", 1)), ("unset", rk.Tensor("i8", 1))]),
    ],
    handlers={
        "note": rk.Handler("state.recent.push_back(request); ++state.count;", request="i4"),
        "bump": rk.Handler("state.inner.row[0] += request;", request="f4"),
        "sum": rk.Handler("for (float x : state.table) reply += x;", reply="f4"),
    },
)

TABLE = np.arange(15, dtype="f4").reshape(5, 3)

FORMAT = "%d %5u|%-4x|%lld %hhd %c %s %.3f %+e %g %*d %.*s 100%%"


def chat(request):
    print('é 5% "?"', request, request > 0, np.float32(request) / 4, np.uint64(2**63))


printer = rk.Actor(
    {
        "all": rk.Handler(
            f'printf("{FORMAT}\\n", -1, -1, 255, -(1ll << 40), 200, 65, "text", 0.5f, 1e9, 1e-7,'
            ' 4, 7, 2, "abc");'
        ),
        "unfit": rk.Handler('printf("%d %s\\n", 1.5); printf("%s", "' + "x" * 600 + '");'),
        "many": rk.Handler(
            'for (int i : ctx.range(request)) reply += printf("%d\\n", i) > 0;',
            request="i4",
            reply="i4",
        ),
        "each": rk.Handler('printf("%d\\n", ctx.rank());', scope="grid"),
        "chat": rk.Handler(chat, request="i2"),
    }
)


def pick(row, at):
    return row[at]


def python_picker(request, state):
    scratch = np.zeros(2, np.int32)
    scratch[request[0]] = 1
    waves = np.zeros(2, np.complex64)
    waves[1] = 1
    return pick(state.table[1], request[1])


INDICES, matrix = ("i8", 2), rk.Tensor("i4", 2)

careless = rk.Actor(
    {
        "array": rk.Handler(
            """
            int local_copy[2] = {1, 2'000}, other[2] = {};  // state.table[99]'s only a comment.
            state.table[request[0]][request[1]] += local_copy[0] + other[0];
            reply = true ? sizeof state.table[0] :state.table[0][0];
            """,
            request=INDICES,
            reply="i4",
        ),
        "vector": rk.Handler(
            "reply.resize(2);\nreply[request[0]] = last(state);",
            request=INDICES,
            reply=rk.Vector("i4", 9),
        ),
        "tensor": rk.Handler(
            "if (ctx.rank() == ctx.size() - 1) state.tensor(request[0], request[1]) = 5;",
            request=INDICES,
            scope="grid",
        ),
        "python": rk.Handler(python_picker, request=INDICES, reply="i4"),
        "fail": counter.handlers["fail"],
    },
    state=[("table", "i4", (2, 3)), ("total", "i8"), ("tensor", matrix)],
    preamble="int last(rk::State& state) { return state.tensor[5]; }",
)


def block(body, request=None, reply=None):
    return rk.Handler(body, request=request, reply=reply, scope="block")


CONTEXT = """
    atomicAdd(&reply.threads, 1);
    atomicAdd(&reply.leaders, ctx.leader());
    atomicMax(&reply.last_rank, ctx.rank());
    atomicMax(&reply.size, ctx.size());
    ctx.sync();
    for (int i : ctx.range(request)) atomicAdd(&reply.visits[i], 1);
"""

COUNTS = [
    ("threads", "i4"),
    ("leaders", "i4"),
    ("last_rank", "i4"),
    ("size", "i4"),
    ("visits", "i4", 300),
]

toolbox = rk.Actor(
    state=[("lock", "i4"), ("guarded", "i4")],
    handlers={
        "as_thread": rk.Handler(CONTEXT, request="i4", reply=COUNTS),
        "as_block": block(CONTEXT, "i4", COUNTS),
        "reverse": block(
            """
            __shared__ float stage[96];
            if (threadIdx.x < 96) stage[threadIdx.x] = request[threadIdx.x];
            __syncthreads();
            if (threadIdx.x < 96) reply[threadIdx.x] = stage[95 - threadIdx.x];
            """,
            ("f4", 96),
            ("f4", 96),
        ),
        "warp": block(
            """
            const int lane = ctx.rank();
            if (lane >= 32) return;
            const int mine = request[lane];
            reply[0][lane] = __shfl_sync(~0u, mine, 3, 8);
            reply[1][lane] = __shfl_up_sync(~0u, mine, 2, 16);
            reply[2][lane] = __shfl_down_sync(~0u, mine, 5);
            reply[3][lane] = __shfl_xor_sync(~0u, mine, 9);
            reply[4][lane] = __popc(__ballot_sync(~0u, mine % 3 == 0));
            if (lane % 2) reply[5][lane] = __shfl_sync(0xAAAAAAAA, mine, 31);
            """,
            ("i4", 32),
            ("i4", (6, 32)),
        ),
        "early_return": block(
            """
            if (ctx.rank() / request == 1) return;
            atomicAdd(&reply[0], 1);
            ctx.sync();
            if (ctx.rank() >= 64) return;
            __syncthreads();
            if (ctx.leader()) reply[1] = reply[0];
            """,
            "i4",
            ("i4", 2),
        ),
        "spin_lock": block(
            """
            while (atomicCAS(&state.lock, 0, 1)) {}
            __threadfence();
            *(volatile int*)&state.guarded = *(volatile int*)&state.guarded + 1;
            __threadfence();
            atomicExch(&state.lock, 0);
            """
        ),
        "math": rk.Handler(
            """
            const float x = request;
            const float all[] = {expf(x), __expf(x), rsqrtf(x), tanhf(x), min(x, 1.0f), cospif(x),
                                 float(M_PI) * erff(x), float(uint64_t(1) << 40),
                                 fminf(x, INFINITY)};
            for (int i = 0; i < 9; ++i) reply[i] = all[i];
            """,
            request="f4",
            reply=("f4", 9),
        ),
    },
)

with_headers = rk.Actor(
    preamble="""
        #include <cooperative_groups.h>
        #include <cuda/atomic>
        #include <cuda_fp16.h>
        namespace cg = cooperative_groups;
    """,
    state=[("total", "i4")],
    handlers={
        "sum": block(
            """
            const auto all = cg::this_thread_block();
            const auto tile = cg::tiled_partition<8>(all);
            int sum = __half2float(__float2half(float(all.thread_rank())));
            for (int by = 4; by; by /= 2) sum += tile.shfl_down(sum, by);
            cuda::atomic_ref<int, cuda::thread_scope_device> total(state.total);
            if (tile.thread_rank() == 0) total.fetch_add(sum, cuda::memory_order_relaxed);
            all.sync();
            if (ctx.leader()) reply = total.load();
            """,
            reply="i4",
        )
    },
)

# `ahead` and `behind` differ only in the middle of a message. A step takes at least 0.2 ms.
COUNT = """
    if (ctx.leader()) {
      reply.entries += 1;
      if (ctx.resumed_at() == 0) state.ahead += request;
    }
    if (ctx.resumed_at() == 0 && request == 13 && ctx.rank() == ctx.size() - 1) ctx.fail(13);
    for (auto step = ctx.resumed_at(); step < request; ++step) {
      if (ctx.rank() == ctx.size() - 1) {
        for (const auto until = rk::clock_ns() + 200'000; rk::clock_ns() < until;) {}
        state.behind += 1;
        reply.sum += step;
      }
      if (ctx.give_way(step + 1)) return;
    }
"""

SCOPES = ["thread", "block", "grid"]

stepper = rk.Actor(
    state=[("ahead", "i8"), ("behind", "i8")],
    handlers={
        scope: rk.Handler(
            COUNT, request="i8", reply=[("sum", "i8"), ("entries", "i8")], scope=scope
        )
        for scope in SCOPES
    },
)


OPERATIONS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}


def grid(body, request=None, reply=None):
    return rk.Handler(body, request=request, reply=reply, scope="grid")


DOUBLE = """
    if (ctx.leader()) reply.resize(request.size());
    for (int i : ctx.range(request.size())) reply[i] = 2 * request[i];
"""

TWO = [("a", rk.Vector("i4", 3)), ("b", rk.Vector("i4", 3))]

whole = rk.Actor(
    state=[("cells", "i4", 1000), ("offset", "i4")],
    emits={"block": "i4"},
    handlers={
        "count": grid(
            """
            atomicAdd(&reply[0], 1);
            atomicAdd(&reply[1], ctx.leader());
            atomicMax(&reply[2], ctx.rank());
            for (int i : ctx.range(request)) atomicAdd(&reply[3], i);
            if (ctx.leader()) reply[4] = ctx.size();
            """,
            "i4",
            ("i4", 5),
        ),
        "tiny": grid(DOUBLE, rk.Vector("i4", 20), rk.Vector("i4", 20)),
        "medium": grid(DOUBLE, rk.Vector("i4", 900), rk.Vector("i4", 900)),
        "large": grid(DOUBLE, rk.Vector("i4", 30_000), rk.Vector("i4", 30_000)),
        "two": grid(
            "if (ctx.rank() == ctx.size() - 1) reply = request.a[0] - request.b[1];", TWO, "i4"
        ),
        "set_offset": rk.Handler("state.offset = request;", request="i4"),
        "rotate": grid(
            """
            const int first = ctx.size() - 1 - ctx.rank();
            for (int i = first; i < 1000; i += ctx.size()) state.cells[i] = i + state.offset;
            for (int turn = 0; turn < request; ++turn) {
              ctx.sync();
              for (int i : ctx.range(1000)) reply[i] = state.cells[(i + 333) % 1000];
              ctx.sync();
              for (int i = first; i < 1000; i += ctx.size()) state.cells[i] = reply[i];
            }
            """,
            "i4",
            ("i4", 1000),
        ),
        "in_a_row": grid(
            """
            long long total = 0;
            for (int k = 0; k < request; ++k) total += ctx.reduce(rk::sum, 1ll + k);
            if (ctx.leader()) reply = total;
            """,
            "i4",
            "i8",
        ),
        "fail": grid("if (ctx.rank() == ctx.size() - 1) ctx.fail(request);", "i4"),
        "emit": grid("if (threadIdx.x == 0) emit.block(blockIdx.x);"),
        "lopsided": grid("if (threadIdx.x < 32) ctx.sync();"),
        "stray": grid(
            """
            if (ctx.rank() / 32 >= request.first && ctx.rank() / 32 < request.end) return;
            for (int k = 0; k < request.rounds; ++k)
              request.loosely ? void(ctx.reduce(rk::sum, 1)) : ctx.sync();
            """,
            [("first", "i4"), ("end", "i4"), ("rounds", "i4"), ("loosely", "?")],
        ),
    },
)


@functools.cache
def reducer(code, scope="grid"):
    body = "".join(
        f"""{{
        auto mine = rk::{name}_t::identity<decltype(+request[0])>();
        for (int i : ctx.range(request.size())) mine = rk::{name}_t::combine(mine, request[i]);
        const auto in_block = ctx.block_reduce(rk::{name}, mine);
        const auto for_leader = ctx.reduce(rk::{name}, mine);
        const auto for_all = ctx.all_reduce(rk::{name}, mine);
        if (ctx.leader()) reply[{row}][0] = for_leader;
        if (ctx.rank() == ctx.size() - 1) reply[{row}][1] = for_all;
        if (ctx.rank() == min(ctx.size() - 1, 37)) reply[{row}][2] = in_block;
        }}"""
        for row, name in enumerate(OPERATIONS)
    )
    types = {"request": rk.Vector(code, 10_000), "reply": (code, (len(OPERATIONS), 3))}
    return rk.Actor({"reduce": rk.Handler(body, scope=scope, **types)})


ADD = "if (ctx.rank() == ctx.size() - 1) reply = state.total += request;"
LONG = rk.Vector("i4", 3000)

many = rk.Actor(
    state=[("total", "i8"), ("pair", "f4", 2), ("weights", rk.Tensor("i8", 1, readonly=True))],
    handlers={
        **{s: rk.Handler(ADD, request="i8", reply="i8", scope=s) for s in ("thread", "grid")},
        "job": rk.Job({"first": "", "add": ADD}, request="i8", reply="i8"),
        "weigh": rk.Handler(
            "reply = state.weights[ctx.instance()]; if (reply < 0) ctx.fail(1);",
            reply="i8",
            concurrent=True,
        ),
        "last": rk.Handler(
            "reply = ctx.instance() + (request.empty() ? 0 : request[request.size() - 1]);",
            request=LONG,
            reply="i4",
        ),
    },
)

# Halves the values until the largest is below the request. Twice, with a fresh start in between.
halver = rk.Actor(
    state=[("values", "f4", 500)],
    emits={"note": "i8"},
    handlers={
        "peek": rk.Handler("reply = state.values[request];", request="i4", reply="f4"),
        "halve": rk.Job(
            request=[("limit", "f4"), ("values", rk.Vector("f4", 500))],
            reply=[("halvings", "i8"), ("sum", "f4"), ("before", "f4"), ("bits", "u8")],
            phases={
                "load": """
                    for (int i : ctx.range(request.values.size()))
                      state.values[499 - i] = request.values[i];
                    if (request.limit == 7 && ctx.rank() == ctx.size() - 1) ctx.fail(7);
                """,
                "halve": rk.Phase(
                    """
                    if (ctx.leader()) reply.before = total.largest;
                    for (int i : ctx.range(500))
                      part.largest = max(part.largest, state.values[i] /= 2);
                    if (ctx.rank() < ctx.size() - 32) return;
                    if (threadIdx.x % 32 == 0) reply.halvings = turn + 1;
                    """,
                    reduces={"largest": ("max", "f4")},
                    until="total.largest < request.limit",
                ),
                "add": rk.Phase(
                    """
                    for (int i : ctx.range(500)) part.sum += state.values[i];
                    part.bits = 1ull << ctx.rank() % 61;
                    """,
                    reduces={"sum": ("sum", "f4"), "bits": ("bit_or", "u8")},
                ),
                "report": rk.Phase(
                    """
                    if (ctx.rank() == ctx.size() - 1) {
                      reply.sum = total.sum;
                      reply.bits = total.bits;
                      emit.note(turn);
                    }
                    """,
                    until="turn == 1",
                    repeat_from="load",
                ),
            },
        ),
    },
)

ODD = [("tag", "u1"), ("values", "u1", 6)]

DOUBLE_EACH = """
    for (int i : ctx.range(16)) reply[i] += 2 * request[i];
    if (request[0] < 0) ctx.fail(request[0]);
"""

SIXTEEN = {"request": ("i4", 16), "reply": ("i4", 16)}

batcher = rk.Actor(
    state=[("total", "i8"), ("seen", "i4")],
    handlers={
        "running": rk.Handler("reply = state.total += request;", request="i2", reply="i8"),
        "thread": rk.Handler(DOUBLE_EACH, **SIXTEEN),
        "block": rk.Handler(DOUBLE_EACH + "ctx.sync();", scope="block", **SIXTEEN),
        "threads": rk.Handler(DOUBLE_EACH, concurrent=True, **SIXTEEN),
        "blocks": rk.Handler(
            DOUBLE_EACH + "ctx.sync();", scope="block", concurrent=True, **SIXTEEN
        ),
        "grid": rk.Handler(DOUBLE_EACH, scope="grid", **SIXTEEN),
        "odd": rk.Handler(
            "for (int i = 0; i < 3; ++i) reply[i] = request.tag ^ request.values[2 * i];",
            request=ODD,
            reply=("u1", 3),
            concurrent=True,
        ),
        "count": rk.Handler("atomicAdd(&state.seen, 1);", concurrent=True),
        "where": rk.Handler("reply = blockIdx.x << 16 | threadIdx.x;", reply="i4", concurrent=True),
        "length": rk.Handler(
            "reply = request;", request=rk.Vector("i4", 9), reply=rk.Vector("i4", 9)
        ),
        **{
            name: rk.Handler(
                """
                for (const auto until = rk::clock_ns() + request; rk::clock_ns() < until;) {}
                reply = atomicAdd(&state.seen, 1);
                """,
                request="i4",
                reply="i4",
                concurrent=name == "slow_together",
            )
            for name in ("slow", "slow_together")
        },
    },
)

# Each handler spins for as many nanoseconds as it is told. `spin` says how long that really was.
SPIN = """
    const auto began = rk::clock_ns();
    while (rk::clock_ns() - began < request) {}
"""

spinner = rk.Actor(
    {
        "spin": rk.Handler(SPIN + "reply = rk::clock_ns() - began;", request="u8", reply="u8"),
        "pass_on": rk.Handler(SPIN + "send.out(request);", request="u8"),
        "fail": rk.Handler("ctx.fail(3);", scope="block"),
        "steps": rk.Handler(
            f"""
            for (auto step = ctx.resumed_at(); step < 20; ++step) {{
                {SPIN}
                if (ctx.give_way(step + 1)) return;
            }}
            """,
            request="u8",
        ),
    },
    sends={"out": "u8"},
)

FILL = 'extern "C" __global__ void fill(float* p) { p[threadIdx.x] = 1; }'

WINDOW = np.hanning(8).astype("f4")
BINS, DEBUG = 4, False
POINT = [("at", "f4", 2), ("id", "u2")]


def clamp(x, low=0, high=BINS - 1):
    if x < low:
        return low
    return min(x, high)


def histogram(request, reply, state, ctx):
    counts = ctx.shared_array(BINS, np.int32)
    for i in ctx.range(BINS):
        counts[i] = 0
    ctx.sync()
    for i in ctx.range(len(request)):
        ctx.atomic_add(counts[clamp(int(request[i]))], 1)
        ctx.atomic_max(state.top, np.int64(request[i]))
    ctx.sync()
    for i in ctx.range(BINS):
        reply[i] = counts[i]
        state.counts[i] += counts[i]
    if not ctx.leader():
        return
    state.calls += 1
    if DEBUG:
        print("never translated")


def norm(request, ctx):
    total = 0
    rows, columns = request.shape
    for i in ctx.range(rows):
        for j in range(columns):
            total += request[i, -1 - j] ** 2
    return math.sqrt(ctx.all_reduce("sum", total))


def positives(request, reply, emit):
    for x in request:
        if x > 0:
            reply.append(((x, -x), len(reply)))
        else:
            emit.dropped(x)


def windowed(request, shared, local, ctx):
    if request < 0:
        return ctx.fail(7)
    return shared.table[request] * local.scale, WINDOW[:]


def count_up(request, reply, ctx):
    for step in range(ctx.resumed_at(), request):
        reply.total += step
        if ctx.give_way(step + 1):
            return


def bump(state):
    state.calls += 1
    return state.calls


def in_order(state):
    a, b = 1, 2
    a, b = b, a
    state.counts[0] = 10 * a + b
    state.calls = 0
    state.counts[bump(state)] += 10 * bump(state)
    return state.calls - bump(state), 0 < bump(state) < 5, state.calls


def resume(state, shared, local, ctx):
    local.scale = 2
    for i in ctx.range(8):
        shared.table[i] = WINDOW[i] + state.calls


def suspend(state, ctx):
    if ctx.rank() == 0:
        ctx.atomic_add(state.leases, 1)


VALUES = rk.Vector("f4", 500)

python_toolbox = rk.Actor(
    {
        "histogram": rk.Handler(histogram, request=VALUES, reply=("i4", BINS), scope="block"),
        "norm": rk.Handler(
            norm, request=rk.Tensor("f4", 2, readonly=True), reply="f8", scope="grid"
        ),
        "positives": rk.Handler(positives, request=VALUES, reply=rk.Vector(POINT, 9)),
        "windowed": rk.Handler(windowed, request="i4", reply=[("one", "f4"), ("all", "f8", 8)]),
        "count_up": rk.Handler(count_up, request="i8", reply=[("total", "i8")]),
        "in_order": rk.Handler(in_order, reply=("i4", 3)),
    },
    state=[("counts", "i8", BINS), ("calls", "i4"), ("top", "i8"), ("leases", "u8")],
    emits={"dropped": "f8"},
    shared=[("table", "f4", 8)],
    local=[("scale", "f4")],
    resume=resume,
    suspend=suspend,
)

forwarder = rk.Actor(
    {"on": rk.Handler("send.out(request);", request="i8")},
    sends={"out": "i8"},
)

summer = rk.Actor(
    {
        "sum": rk.Handler(
            'for (float x : request) reply += x; if (reply < 0) printf("below\\n");',
            request=rk.Tensor("f4", 1),
            reply="f4",
        )
    }
)

NOTE = [("origin", "i4"), ("number", "i4")]
BULK = rk.Vector("i4", 1024)

node = rk.Actor(
    state=[("id", "i4"), ("count", "i4")],
    sends={"out": NOTE, "bulk": BULK},
    emits={"got": [*NOTE, ("instance", "i4"), ("clock", "u8")], "sum": "i8"},
    handlers={
        "start": rk.Handler(
            "reply = ctx.clock(); send.out({state.id, state.count++});", reply="u8"
        ),
        "pass": rk.Handler("send.out(request);", request=NOTE),
        "keep": rk.Handler(
            """
            emit.got({request.origin, request.number, ctx.instance(), ctx.clock()});
            if (request.number < 0) ctx.fail(request.number);
            """,
            request=NOTE,
        ),
        "bounce": rk.Handler(
            """
            ++state.count;
            if (request.number) send.out({request.origin, request.number - 1}, request.number % 7);
            """,
            request=NOTE,
        ),
        "breed": rk.Handler(
            "for (int k = 0; request.number && k < 2; ++k) send.out({k, request.number - 1});",
            request=NOTE,
            sends={"out": 2},
        ),
        "burst": rk.Handler(
            "if (ctx.rank() < request) send.out({state.id, 0});",
            request="i4",
            scope="block",
            sends={"out": 3},
        ),
        "ship": rk.Handler("send.bulk(request); send.out({-1, request.size()});", request=BULK),
        "add": rk.Handler(
            "long long sum = 0; for (int x : request) sum += x; emit.sum(sum);", request=BULK
        ),
        "crawl": rk.Handler(
            """
            for (auto step = ctx.resumed_at(); step < 3; ++step) {
              if (ctx.leader()) {
                for (const auto until = rk::clock_ns() + 400'000; rk::clock_ns() < until;) {}
                send.out({request.number, int(step)});
              }
              if (ctx.give_way(step + 1)) return;
            }
            """,
            request=NOTE,
            scope="grid",
            sends={"out": 3},
        ),
    },
)

cached = rk.Actor(
    state=[("table", "i4", 64), ("sums", "i4", (4, 64)), ("resumes", "i4")],
    shared=[("table", "i4", 64)],
    local=[("sum", "i4")],
    resume="""
        for (int i : ctx.range(64)) shared.table[i] = state.table[i];
        local.sum = state.sums[blockIdx.x][ctx.rank()] + (blockIdx.x != 0);
        if (ctx.leader() && blockIdx.x == 0) state.resumes += 1;
    """,
    suspend="state.sums[blockIdx.x][ctx.rank()] = local.sum;",
    handlers={
        "look": rk.Handler(
            "reply[ctx.rank()] = local.sum += shared.table[63 - ctx.rank()];",
            reply=("i4", 64),
            scope="block",
        )
    },
)

MATRIX, ROW = rk.Tensor("f4", 2), rk.Tensor("f4", 1, readonly=True)
AXPY = "for (auto i : ctx.range(request.y.size())) request.y[i] += request.a * request.x[i];"
PAIR = [("a", "f4"), ("x", ROW), ("y", rk.Tensor("f4", 1))]

algebra = rk.Actor(
    state=[("weights", MATRIX), ("nested", [("flag", "?"), ("bias", ROW)])],
    handlers={
        **{s: rk.Handler(AXPY, request=PAIR, scope=s) for s in ("thread", "block", "grid")},
        "corner": rk.Handler(
            """
            reply = {request.shape(0), request.shape(1), 0};
            if (!request.empty()) reply.last = request(reply.rows - 1, reply.columns - 1);
            """,
            request=MATRIX,
            reply=[("rows", "i8"), ("columns", "i8"), ("last", "f4")],
        ),
        "sum": rk.Handler(
            """
            float mine = 0;
            for (auto i : ctx.range(state.weights.size())) mine += state.weights[i];
            mine = ctx.reduce(rk::sum, mine);
            if (ctx.leader()) reply = mine;
            """,
            reply="f4",
            scope="grid",
        ),
        "stuck": rk.Handler(
            """
            while (!*(const volatile float*)request.x.data()) __nanosleep(1000);
            request.y[0] = 1;
            """,
            request=PAIR,
        ),
    },
)

# `gate` is mapped: a handler waits while its first word is set, and sets its second on arrival.
# Each block checks that it has its own count to itself, from `resume` to `suspend`.
tenant = rk.Actor(
    state=[
        ("gate", rk.Tensor("u8", 1)),
        ("counts", "i8", 4),
        ("inside", "i4"),
        ("intruded", "i4"),
        ("scale", "i8"),
    ],
    sends={"out": "i8"},
    shared=[("count", "i8"), ("scale", "i8")],
    resume="""
        if (ctx.leader()) {
          if (atomicOr(&state.inside, 1 << blockIdx.x) >> blockIdx.x & 1) state.intruded = 1;
          shared.count = state.counts[blockIdx.x];
          shared.scale = state.scale;
        }
    """,
    suspend="""
        if (ctx.leader()) {
          state.counts[blockIdx.x] = shared.count;
          atomicAnd(&state.inside, ~(1 << blockIdx.x));
        }
    """,
    handlers={
        "count": rk.Handler(
            """
            const auto total = ctx.reduce(rk::sum, threadIdx.x ? 0 : ++shared.count);
            if (ctx.leader()) send.out(reply = total * shared.scale / gridDim.x);
            """,
            reply="i8",
            scope="grid",
        ),
        "wait": rk.Handler(
            """
            rk::store_release(&state.gate[1], 1);
            while (rk::load_acquire(&state.gate[0])) __nanosleep(1000);
            if (request) __trap();
            """,
            request="i4",
        ),
    },
)

adder = rk.Actor(
    {"take": rk.Handler("state.total += request;", request="i8")}, state=[("total", "i8")]
)
