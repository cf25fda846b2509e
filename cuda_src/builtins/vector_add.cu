if (request.a.size() != request.b.size()) {
  ctx.fail(1);
  return;
}
reply.resize(request.a.size());
for (int i : ctx.range(request.a.size())) reply[i] = request.a[i] + request.b[i];
