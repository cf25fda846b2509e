// The first word names the sender. Every word of the reply depends on the request's, and on how
// many messages of that sender's came before, so one that is lost, repeated or torn shows.
const unsigned before = state.counts[request[0] % 8];
reply.resize(request.size());
for (int i : ctx.range(request.size())) reply[i] = 3 * request[i] + before;
ctx.sync();
if (ctx.leader()) state.counts[request[0] % 8] = before + 1;
