// From a socket's path to a server's offer and a region. ringkernel/_kernel/serving/handshake.py
// says what the server sends.
#pragma once

#include <unistd.h>

#include "errors.h"
#include "offer.h"

namespace rk::client {

class File {
 public:
  explicit File(int number = -1) : number_(number) {}
  File(const File&) = delete;
  ~File() { reset(-1); }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  void reset(int number) {
    if (const int old = std::exchange(number_, number); old >= 0) close(old);
  }

 private:
  int number_;
};

struct Welcome {
  File socket, region;
  Offer offer;
};

rk_status shake_hands(const char* path, u64 timeout_ns, Welcome& welcome, rk_error* error);

// Sleeps for up to that long. False if the time passed, or a signal came, with nothing to read and
// the other end still there.
bool await_news(int socket, u64 nanoseconds);

}  // namespace rk::client
