#include "offer.h"

#include <cstring>

namespace rk::client {
namespace {

// Past the end it reads zeroes, and is no longer whole.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool has_read_all() const { return is_whole_ && rest_.empty(); }

  template <class... Fields>
  void read(Fields&... fields) {
    (read_one(fields), ...);
  }

 private:
  std::string_view take(size_t count) {
    is_whole_ &= count <= rest_.size();
    const std::string_view taken = rest_.substr(0, is_whole_ ? count : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  u32 number() {
    u32 value = 0;
    take(sizeof value).copy((char*)&value, sizeof value);
    return value;
  }

  void read_one(u32& value) { value = number(); }
  void read_one(std::string& text) { text = take(number()); }
  void read_one(wire::Geometry& geometry) {
    is_whole_ &= take(number()).copy((char*)&geometry, sizeof geometry) == sizeof geometry;
  }
  void read_one(Layout::Vector& x) { read(x.offset, x.element_bytes, x.max_length); }
  void read_one(Offer::Type& x) { read(x.description, x.layout.bytes, x.layout.vectors); }
  void read_one(Offer::Handler& x) { read(x.name, x.request, x.reply, x.problems); }
  void read_one(Offer::Withheld& x) { read(x.name, x.reason); }
  template <class Entry>
  void read_one(std::vector<Entry>& list) {
    for (u32 left = number(); left && is_whole_; --left) read_one(list.emplace_back());
  }

  std::string_view rest_;
  bool is_whole_ = true;
};

}  // namespace

bool read_offer(std::string_view bytes, Offer& offer) {
  Reader reader(bytes);
  std::string wire_id;
  reader.read(wire_id);
  if (wire_id != RK_WIRE_ID) return false;
  reader.read(offer.geometry, offer.inline_request_bytes, offer.instances, offer.about,
              offer.mistakes, offer.handlers, offer.withheld);
  return reader.has_read_all();
}

}  // namespace rk::client
