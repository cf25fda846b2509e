// One client's ring, from the far side: to the client this is a kernel, with generations, parking
// and reply buffers as wire.h has them. Its messages are passed on to the real kernel's ring.
//
// The client can write anything anywhere in its region at any time. So each word is read once, into
// private memory, and checked there. Nothing here waits: a client that stops holds up only itself.
#pragma once

#include "channel.h"

namespace rk {

// What clients may send.
struct ClientFormat {
  wire::Geometry geometry;
  u32 instances;
  // By a client's tag: the kernel's, and the size of the largest request.
  struct Handler {
    u32 tag, bytes;
  };
  std::vector<Handler> handlers;
};

class ClientRing {
 public:
  // `region` is a mapping of the geometry's size, which this unmaps.
  ClientRing(u8* region, const ClientFormat& format, Channel& channel);
  ~ClientRing();

  // From any thread.
  void launch(u64 generation) { launched_.store(generation); }
  bool has_left() const { return left_.load() == launched_.load(); }

  // The rest is for the forwarder's thread.
  bool is_awake() const { return awake_; }
  bool owes_replies() const { return answered_ < next_.sequence; }
  // Starts to take the cells of any reply that is owed from the client's core. Unless they are
  // written at once, the client's polling takes them back.
  void expect_reply();
  // Each moves one message if it can.
  bool pass_request();
  bool pass_reply();
  // Enters a new generation, or leaves if the client asks for that or has been idle.
  void tend(u64 now, u64 idle_ns);

 private:
  struct Errand {
    Ticket ticket;
    u32 slot, stamp;
  };

  wire::Control& control() const { return *(wire::Control*)region_; }
  wire::Cell* cells(u32 slot) const {
    return (wire::Cell*)(region_ + format_.geometry.slots) + slot * format_.geometry.slot_cells();
  }
  wire::Cell* reply_cells(u32 slot) const { return cells(slot) + format_.geometry.request_cells; }
  Errand& errand(u64 sequence) { return errands_[sequence % format_.geometry.capacity]; }
  bool has_request() const;
  bool stage();
  bool check(wire::Header header);
  void leave();

  u8* const region_;
  const ClientFormat& format_;
  Channel& channel_;
  std::atomic<u64> launched_{0}, left_{0};
  u64 generation_ = 0;
  bool awake_ = false, evicted_ = false;

  wire::Position next_{};
  u64 answered_ = 0, reply_buffers_taken_ = 0;
  std::unique_ptr<Errand[]> errands_;
  u64 answered_when_tended_ = 0, active_at_ = 0;

  // The next request, once it has been copied. It may have to wait for room.
  bool staged_ = false, sound_ = false, backlog_ = false;
  Request request_;
  std::vector<u32> words_;
  std::vector<u8> outside_;
};

}  // namespace rk
