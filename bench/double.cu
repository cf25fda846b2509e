// The kernel of CuPy's fastest ways: straight from mapped memory to mapped memory.
extern "C" __global__ void double_floats(const float* request, float* reply) {
  reply[threadIdx.x] = 2 * request[threadIdx.x];
}
