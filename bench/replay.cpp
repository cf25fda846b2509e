// Replays a CUDA graph until it is told to stop, and never takes the GIL from a caller that is
// timed.

// As the driver declares them.
struct Driver {
  int (*set_context)(void* context);
  int (*launch_graph)(void* graph, void* stream);
  int (*synchronise)(void* stream);
};

// Counts the replays in `control[1]`, until `control[0]` is set. Returns the driver's error.
extern "C" int replay(const Driver* driver, void* context, void* graph, void* stream, long at_once,
                      volatile long* control) {
  int error = driver->set_context(context);
  for (; !error && !control[0]; control[1] = control[1] + at_once) {
    for (long k = 0; k < at_once && !error; ++k) error = driver->launch_graph(graph, stream);
    if (!error) error = driver->synchronise(stream);
  }
  return error;
}
