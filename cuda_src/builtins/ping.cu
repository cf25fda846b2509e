// Requests and replies start on a 16-byte line and have room up to the next one.
for (int i : ctx.range(int(sizeof reply + 15) / 16))
  ((rk::Unit*)reply)[i] = ((const rk::Unit*)request)[i];
