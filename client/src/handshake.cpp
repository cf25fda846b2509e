#include "handshake.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

namespace rk::client {
namespace {

constexpr u64 kSecond = 1'000'000'000;
constexpr std::string_view kGreeting = "ringkernel\n";
enum Sent { kHandshake, kRegion, kOffer, kFiles };

rk_status cannot_connect(rk_error* error, rk_status status, const char* path, const char* reason) {
  return fail(error, status, "cannot connect to %s: %s", path, reason);
}

rk_status by_errno(rk_error* error, const char* path) {
  const bool is_short = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS;
  return cannot_connect(error, is_short ? RK_SYSTEM : RK_REFUSED, path, std::strerror(errno));
}

rk_status no_server(rk_error* error, const char* path, u64 timeout_ns) {
  char folder[256] = {};
  const bool is_relative = *path != '/' && getcwd(folder, sizeof folder);
  struct stat found;
  const char* const why = stat(path, &found) < 0    ? "there is no such file"
                          : S_ISSOCK(found.st_mode) ? "its server has died, or is not answering"
                                                    : "that file is no socket";
  return fail(error, RK_NO_SERVER, "no server answered at %s%s%s within %g s: %s",
              is_relative ? folder : "", is_relative ? "/" : "", path, timeout_ns / 1e9, why);
}

// This and the next give RK_NO_SERVER with no message, for a server that may yet come.
rk_status reach(const char* path, File& end, rk_error* error) {
  sockaddr_un address{AF_UNIX, {}};
  if (!*path || std::strlen(path) >= sizeof address.sun_path)
    return fail(error, RK_INVALID, "a socket's path has from 1 to %zu bytes, and '%s' has %zu",
                sizeof address.sun_path - 1, path, std::strlen(path));
  std::strcpy(address.sun_path, path);
  end.reset(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (end.get() < 0) return by_errno(error, path);
  if (connect(end.get(), (const sockaddr*)&address, sizeof address) < 0) {
    const bool is_away =
        errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN || errno == EINTR;
    return is_away ? RK_NO_SERVER : by_errno(error, path);
  }
  ucred peer;
  socklen_t size = sizeof peer;
  if (getsockopt(end.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
    return by_errno(error, path);
  if (peer.uid == geteuid()) return RK_OK;
  return cannot_connect(error, RK_REFUSED, path, "its server is another user's");
}

rk_status hear_greeting(const char* path, int end, u64 deadline, File (&files)[kFiles],
                        rk_error* error) {
  // A server that is there gets time to answer, even with a timeout of 0.
  for (deadline = std::max(deadline, now_ns() + kSecond); !await_news(end, kSecond / 100);)
    if (now_ns() >= deadline) return RK_NO_SERVER;
  char text[256] = {};
  alignas(cmsghdr) char control[CMSG_SPACE(kFiles * sizeof(int))];
  iovec room{text, sizeof text - 1};
  msghdr message{};
  message.msg_iov = &room, message.msg_iovlen = 1;
  message.msg_control = control, message.msg_controllen = sizeof control;
  const ssize_t length = recvmsg(end, &message, MSG_CMSG_CLOEXEC);
  if (length == 0 || (length < 0 && errno == ECONNRESET)) return RK_NO_SERVER;  // It was ending.
  if (length < 0) return by_errno(error, path);
  size_t count = 0;
  if (const cmsghdr* part = CMSG_FIRSTHDR(&message); part && part->cmsg_type == SCM_RIGHTS) {
    count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t k = 0; k < count; ++k) {
      File file(((const int*)CMSG_DATA(part))[k]);
      if (k < kFiles) files[k].reset(file.release());
    }
  }
  if (std::string_view(text).substr(0, kGreeting.size()) != kGreeting)
    return cannot_connect(error, RK_REFUSED, path, "no kernel is served there");
  if (const char* const reason = text + kGreeting.size(); *reason)
    return cannot_connect(error, RK_REFUSED, path, reason);
  if (count < kFiles && message.msg_flags & MSG_CTRUNC)
    return cannot_connect(error, RK_SYSTEM, path, "this process has too many open files");
  return RK_OK;
}

size_t size_of(const File& file) {
  struct stat status;
  return fstat(file.get(), &status) < 0 ? 0 : status.st_size;
}

}  // namespace

bool await_news(int socket, u64 nanoseconds) {
  const timespec patience{time_t(nanoseconds / kSecond), long(nanoseconds % kSecond)};
  pollfd wanted{socket, POLLIN, 0};
  return ppoll(&wanted, 1, &patience, nullptr) > 0;
}

rk_status shake_hands(const char* path, u64 timeout_ns, Welcome& welcome, rk_error* error) {
  const u64 began = now_ns(), deadline = after(began, timeout_ns);
  File files[kFiles];
  for (;; back_off(now_ns() - began, 0)) {
    rk_status status = reach(path, welcome.socket, error);
    if (status == RK_OK) status = hear_greeting(path, welcome.socket.get(), deadline, files, error);
    if (status == RK_OK) break;
    if (status != RK_NO_SERVER) return status;
    if (now_ns() >= deadline) return no_server(error, path, timeout_ns);
  }
  std::string bytes(size_of(files[kOffer]), 0);
  if (pread(files[kOffer].get(), bytes.data(), bytes.size(), 0) != ssize_t(bytes.size()) ||
      !read_offer(bytes, welcome.offer) || size_of(files[kRegion]) < welcome.offer.geometry.bytes)
    return cannot_connect(error, RK_MISMATCH, path,
                          "it is served by another release; link with the libringkernel.so of the "
                          "server's installation");
  welcome.region.reset(files[kRegion].release());
  return RK_OK;
}

}  // namespace rk::client
