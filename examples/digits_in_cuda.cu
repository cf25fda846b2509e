// A 64-HIDDEN-10 network with ReLU, for one image. The weights are cached in `shared`.
// Four neighbouring threads share each sum and add up their parts with warp shuffles.
__shared__ float hidden[HIDDEN], scores[10];
const int unit = ctx.rank() / 4, part = ctx.rank() % 4;

float sum = 0;
for (int pixel = part; pixel < 64; pixel += 4) sum += request[pixel] * shared.w1[pixel][unit];
sum += __shfl_xor_sync(~0u, sum, 1);
sum += __shfl_xor_sync(~0u, sum, 2);
if (part == 0) hidden[unit] = fmaxf(sum + shared.b1[unit], 0);
ctx.sync();

sum = 0;
if (unit < 10)
  for (int h = part; h < HIDDEN; h += 4) sum += hidden[h] * shared.w2[h][unit];
sum += __shfl_xor_sync(~0u, sum, 1);
sum += __shfl_xor_sync(~0u, sum, 2);
if (part == 0 && unit < 10) scores[unit] = sum + shared.b2[unit];
ctx.sync();

if (ctx.leader()) {
  int best = 0;
  for (int digit = 1; digit < 10; ++digit)
    if (scores[digit] > scores[best]) best = digit;
  reply = best;
}
