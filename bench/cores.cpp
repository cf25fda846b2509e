// 16 floats from one thread to another and back, in the ring's cells: what a relay must add.
#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "cells.h"

using namespace rk;

constexpr u32 kWords = 16, kTrips = 200'000;
alignas(128) wire::Cell there[kWords], back[kWords];

static wire::Header header_for(u32 trip) {
  return wire::Header::make(0, 4 * kWords, 1 + trip % 1000);
}

static void receive(const wire::Cell* cells, u32* words, u32 trip) {
  for (u32 read = 0; read < kWords;)
    read = read_cells(cells, words, read, kWords, header_for(trip));
}

int main() {
  std::thread echo([] {
    u32 words[kWords];
    for (u32 trip = 0; trip < kTrips; ++trip) {
      receive(there, words, trip);
      write_cells(back, (const u8*)words, sizeof words, header_for(trip));
    }
  });
  std::vector<u64> times(kTrips);
  for (u32 trip = 0; trip < kTrips; ++trip) {
    u32 words[kWords] = {trip}, answer[kWords];
    for (const u64 until = now_ns() + 1000; now_ns() < until;) {
    }
    const u64 began = now_ns();
    write_cells(there, (const u8*)words, sizeof words, header_for(trip));
    receive(back, answer, trip);
    if (!std::equal(words, words + kWords, answer)) std::abort();
    times[trip] = now_ns() - began;
  }
  echo.join();
  std::nth_element(times.begin(), times.begin() + kTrips / 2, times.end());
  std::printf("%llu\n", times[kTrips / 2]);
}
