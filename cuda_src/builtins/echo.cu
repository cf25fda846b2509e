reply.resize(request.size());
// Both arrays start on a 16-byte line and have room up to the next one.
for (int i : ctx.range((request.size() + 15) / 16))
  ((rk::Unit*)reply.data())[i] = ((const rk::Unit*)request.data())[i];
