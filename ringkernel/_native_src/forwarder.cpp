#include "forwarder.h"

#include <sys/mman.h>

namespace rk {

// What a client takes for its kernel's stream. Of a launch, only the generation is believed.
class Forwarder::Line final : public Stream {
 public:
  Line(Forwarder& forwarder, ClientRing& client) : forwarder_(forwarder), client_(client) {}

  int launch(const wire::Launch& launch) override {
    client_.launch(launch.generation);
    forwarder_.signal();
    return 0;
  }
  int copy(u64, u64, u64) override { return kGone; }
  int query() override { return client_.has_left() ? 0 : kBusy; }
  bool is_idle(void*) override { return false; }

 private:
  Forwarder& forwarder_;
  ClientRing& client_;
};

void Forwarder::signal() {
  std::lock_guard lock(mutex_);
  has_news_.store(true);
  changed_.notify_one();
}

void Forwarder::stop(u64 patience_ns) {
  stop_at_.store(now_ns() + patience_ns);
  signal();
}

bool Forwarder::attend(int file, int socket) {
  void* const region =
      mmap(nullptr, format_.geometry.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (region == MAP_FAILED) return false;
  madvise(region, format_.geometry.bytes, MADV_DONTFORK);
  const auto client = std::make_shared<ClientRing>((u8*)region, format_, channel_);
  std::unique_lock lock(mutex_);
  clients_.push_back(client);
  lock.unlock();
  Line line(*this, *client);
  serve_stream(line, socket);
  lock.lock();
  clients_.erase(std::find(clients_.begin(), clients_.end(), client));
  lock.unlock();
  signal();
  return true;
}

// Each client gets one request a sweep, and the one after the last to get room goes first.
bool Forwarder::sweep(const std::vector<ClientRing*>& awake, bool takes_requests) {
  bool moved = false;
  channel_.collect([&] {
    if (channel_.ring.accepted() - channel_.ring.finished() > 1) return;
    for (ClientRing* const client : awake) client->expect_reply();
  });
  for (ClientRing* const client : awake)
    while (client->pass_reply()) moved = true;
  for (size_t k = 0, index = first_; takes_requests && k < awake.size(); ++k) {
    if (index >= awake.size()) index = 0;
    if (!awake[index++]->pass_request()) continue;
    moved = true;
    first_ = index;
  }
  return moved;
}

void Forwarder::run() {
  constexpr int kSweepsPerRound = 128;  // Reading the clock would delay a message.
  constexpr u64 kYieldNs = 50'000, kLongestSleepNs = 2'000'000;
  std::vector<std::shared_ptr<ClientRing>> clients;
  std::vector<ClientRing*> awake;
  for (u64 active_at = 0, yielded_at = 0;;) {
    const u64 now = now_ns(), stop_at = stop_at_.load();
    if (has_news_.load()) {
      std::lock_guard lock(mutex_);
      has_news_.store(false);
      clients = clients_;
      active_at = now;
    }
    awake.clear();
    bool owes = false;
    for (const auto& client : clients) {
      client->tend(now, idle_ns_);
      owes |= client->owes_replies();
      if (client->is_awake()) awake.push_back(client.get());
    }
    if (stop_at != kNever && (!owes || now >= stop_at)) return;

    bool moved = false;
    for (int k = 0; k < kSweepsPerRound && !awake.empty(); ++k)
      moved |= sweep(awake, stop_at == kNever);
    if (moved) {
      active_at = yielded_at = now;
    } else if (awake.empty() || now - active_at > after(idle_ns_, kYieldNs)) {
      // Whoever is still awake waits for a slow handler, for room, or for its own client.
      const std::chrono::nanoseconds nap(std::min((now - active_at) / 32, kLongestSleepNs));
      const auto has_news = [&] { return has_news_.load() || stop_at_.load() != stop_at; };
      std::unique_lock lock(mutex_);
      awake.empty() ? changed_.wait(lock, has_news) : void(changed_.wait_for(lock, nap, has_news));
    } else if (now - yielded_at > kYieldNs) {
      sched_yield();
      yielded_at = now;
    }
  }
}

}  // namespace rk
