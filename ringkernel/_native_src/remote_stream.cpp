// A stream in another process, at the far end of a socket that keeps messages whole.
//
// The near end never waits for the far one to act, since that may have stopped and the keeper
// tends other kernels too. So an error is reported by a later query.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>

#include "stream.h"

namespace rk {
namespace {

struct Order {
  enum Kind : u64 { kLaunch, kCopy, kQuery };

  Kind kind;
  u64 work;  // The launches and copies so far.
  wire::Launch launch;
  u64 to, from, bytes;
};

struct Answer {
  u64 work;
  long long result;
};

template <class Message>
bool send_whole(int socket, const Message& message) {
  ssize_t sent;
  while ((sent = send(socket, &message, sizeof message, MSG_NOSIGNAL)) < 0 && errno == EINTR) {
  }
  return sent == sizeof message;
}

template <class Message>
bool receive_whole(int socket, Message& message) {
  ssize_t received;
  while ((received = recv(socket, &message, sizeof message, 0)) < 0 && errno == EINTR) {
  }
  return received == sizeof message;
}

class RemoteStream final : public Stream {
 public:
  explicit RemoteStream(int socket) : socket_(socket) {}
  ~RemoteStream() override {
    // A forked child may have the socket too, and the far end must not wait for that.
    if (getpid() == process_) shutdown(socket_, SHUT_RDWR);
    close(socket_);
  }

  int launch(const wire::Launch& launch) override {
    return push({Order::kLaunch, 0, launch, 0, 0, 0});
  }
  int copy(u64 to, u64 from, u64 bytes) override {
    return push({Order::kCopy, 0, {}, to, from, bytes});
  }

  int query() override {
    constexpr int kPatienceMs = 1;
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return kBusy;
    if (error_ || finished_ == work_) return error_;
    if (!is_asking_ && !send_whole(socket_, Order{Order::kQuery, work_, {}, 0, 0, 0}))
      return error_ = kGone;
    is_asking_ = true;
    if (pollfd wanted{socket_, POLLIN, 0}; poll(&wanted, 1, kPatienceMs) <= 0) return kBusy;
    is_asking_ = false;
    Answer answer;
    if (!receive_whole(socket_, answer)) return error_ = kGone;
    if (answer.result > 0) return error_ = int(answer.result);
    if (answer.result == 0) finished_ = answer.work;
    return finished_ == work_ ? 0 : kBusy;
  }

  bool is_idle(void*) override { return false; }

 private:
  int push(Order order) {
    std::lock_guard lock(mutex_);
    order.work = ++work_;
    if (!error_ && !send_whole(socket_, order)) error_ = kGone;
    return error_;
  }

  const int socket_;
  const pid_t process_ = getpid();
  std::mutex mutex_;
  u64 work_ = 0, finished_ = 0;
  bool is_asking_ = false;
  int error_ = 0;
};

}  // namespace

std::unique_ptr<Stream> make_remote_stream(int socket) {
  return std::make_unique<RemoteStream>(socket);
}

void serve_stream(Stream& stream, int socket) {
  int error = 0;
  for (Order order; receive_whole(socket, order);) {
    if (order.kind == Order::kLaunch) {
      if (!error) error = stream.launch(order.launch);
    } else if (order.kind == Order::kCopy) {
      if (!error) error = stream.copy(order.to, order.from, order.bytes);
    } else if (!send_whole(socket, Answer{order.work, error ? error : stream.query()})) {
      return;
    }
  }
}

}  // namespace rk
