// Words a failure in the caller's own memory.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "ringkernel.h"

namespace rk::client {

[[gnu::format(printf, 3, 4), gnu::cold]] inline rk_status fail(rk_error* error, rk_status status,
                                                               const char* format, ...) {
  if (!error) return status;
  *error = {status, 0, 0, {}, {}};
  va_list values;
  va_start(values, format);
  const int length = std::vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  if (length >= int(sizeof error->message)) {
    char* end = error->message + sizeof error->message - sizeof "...";
    while (end > error->message && (*end & 0xC0) == 0x80) --end;  // Within a character.
    std::strcpy(end, "...");
  }
  return status;
}

// For a failure that came after its request had left.
inline rk_status after_sending(rk_error* error, rk_status status) {
  if (error && status != RK_OK) error->was_sent = 1;
  return status;
}

}  // namespace rk::client
