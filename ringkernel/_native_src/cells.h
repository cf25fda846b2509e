// Bytes into stamped cells and back. An aligned vector access never splits a cell, so on x86
// several cells move at a time. ThreadSanitizer knows only scalar atomics and gets the portable
// loops.
#pragma once

#include <cstring>

#include "host.h"

#if defined(__SSE2__) && !defined(__SANITIZE_THREAD__)
#define RK_VECTOR_CELLS 1
#include <emmintrin.h>
#endif

namespace rk {

constexpr u32 kCellsPerLine = 64 / sizeof(wire::Cell);

// The first two lines of a slot's request or reply, which are all of a short one.
inline void prefetch_to_write(const wire::Cell* cells) {
  claim_line(cells);
  claim_line(cells + kCellsPerLine);
}
inline void prefetch_to_read(const wire::Cell* cells) {
  __builtin_prefetch(cells);
  __builtin_prefetch(cells + kCellsPerLine);
}

#ifdef RK_VECTOR_CELLS
// In wide_cells.cpp. `read_lines` returns how many lines had arrived.
constexpr u32 kLeastWideLines = 16;
extern const bool kHasWideCells;
void write_lines(wire::Cell* cells, const u8* bytes, u32 lines, wire::Header header);
u32 read_lines(const wire::Cell* cells, u32* words, u32 lines, wire::Header header);
#endif

inline void write_in_order(wire::Cell* cells, const u8* bytes, u32 size, wire::Header header) {
  const auto write_one = [&] {
    u32 word = 0;
    const u32 step = std::min(size, 4u);
    step == 4 ? std::memcpy(&word, bytes, 4) : std::memcpy(&word, bytes, step);
    store_relaxed(cells++, wire::make_cell(word, header));
    bytes += step;
    size -= step;
  };
#ifdef RK_VECTOR_CELLS
  if (size && u64(cells) % 16) write_one();
  const __m128i headers = _mm_set1_epi32(int(header.bits));
  for (; size >= 16; size -= 16, bytes += 16, cells += 4) {
    const __m128i words = _mm_loadu_si128((const __m128i*)bytes);
    *(volatile __m128i*)cells = _mm_unpacklo_epi32(words, headers);
    *(volatile __m128i*)(cells + 2) = _mm_unpackhi_epi32(words, headers);
  }
#endif
  while (size) write_one();
}

// Any part of a line at the start is written last. That line is the one that is polled hardest, and
// the other stores would wait behind it.
inline void write_cells(wire::Cell* cells, const u8* bytes, u32 size, wire::Header header) {
  const u32 head = std::min(size, u32(-u64(cells) % 64 / 2));
  u32 done = head;
#ifdef RK_VECTOR_CELLS
  if (const u32 lines = (size - head) / 4 / kCellsPerLine;
      lines >= kLeastWideLines && kHasWideCells) {
    write_lines(cells + head / 4, bytes + head, lines, header);
    done += 4 * kCellsPerLine * lines;
  }
#endif
  write_in_order(cells + done / 4, bytes + done, size - done, header);
  write_in_order(cells, bytes, head, header);
}

// Copies the data of cells `from` to `count` into `words`, as far as they have arrived. Returns
// where to go on from, which is `count` once all are there.
inline u32 read_cells(const wire::Cell* cells, u32* words, u32 from, u32 count,
                      wire::Header header) {
  const auto read_one = [&] {
    const wire::Cell cell = load_relaxed(cells + from);
    if (wire::header_of(cell).bits != header.bits) return false;
    words[from++] = wire::data_of(cell);
    return true;
  };
#ifdef RK_VECTOR_CELLS
  if (const u32 lines = (count - from) / kCellsPerLine;
      lines >= kLeastWideLines && kHasWideCells && u64(cells + from) % 64 == 0) {
    const u32 arrived = read_lines(cells + from, words + from, lines, header);
    from += arrived * kCellsPerLine;
    if (arrived < lines) return from;
  }
  if (from < count && u64(cells + from) % 16 && !read_one()) return from;
  const __m128i expected = _mm_set1_epi32(int(header.bits));
  for (; from + 4 <= count; from += 4) {
    const __m128 low = *(const volatile __m128*)(cells + from);
    const __m128 high = *(const volatile __m128*)(cells + from + 2);
    const __m128i headers = _mm_castps_si128(_mm_shuffle_ps(low, high, 0xDD));
    if (_mm_movemask_epi8(_mm_cmpeq_epi32(headers, expected)) != 0xFFFF) return from;
    _mm_storeu_ps((float*)(words + from), _mm_shuffle_ps(low, high, 0x88));
  }
#endif
  while (from < count && read_one()) {
  }
  return from;
}

}  // namespace rk
