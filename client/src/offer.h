// What a server offers to a C client. ringkernel/_kernel/serving/offer.py writes it.
//
// A number is 4 bytes. A text is its length and its bytes, and a list its length and its entries.
// The fields come in the order of the members here, after a text that must be RK_WIRE_ID.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "layout.h"

namespace rk::client {

struct Offer {
  struct Type {
    std::string description;
    Layout layout;
  };
  struct Handler {
    std::string name;
    Type request, reply;
    std::vector<std::string> problems;  // For the codes from 1.
  };
  struct Withheld {
    std::string name, reason;
  };

  wire::Geometry geometry;  // As a text.
  u32 inline_request_bytes, instances;
  std::string about;                  // The kernel, as errors name it.
  std::vector<std::string> mistakes;  // What each wire::Status means.
  std::vector<Handler> handlers;      // By tag.
  std::vector<Withheld> withheld;
};

// False if another release wrote it.
bool read_offer(std::string_view bytes, Offer& offer);

}  // namespace rk::client
