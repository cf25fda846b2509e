// Whole cache lines of cells, with AVX-512. With one access a line, the processor has several times
// as many lines on their way at once.
#include "cells.h"

#ifdef RK_VECTOR_CELLS
#include <immintrin.h>

namespace rk {

// Older processors with AVX-512 lower their clock for it. Those with VBMI hardly do.
const bool kHasWideCells = (__builtin_cpu_init(), __builtin_cpu_supports("avx512vbmi"));

__attribute__((target("avx512f"))) void write_lines(wire::Cell* cells, const u8* bytes, u32 lines,
                                                    wire::Header header) {
  const __m512i headers = _mm512_set1_epi64(wire::make_cell(0, header));
  for (u32 line = 0; line < lines; ++line) {
    const __m512i words =
        _mm512_maskz_cvtepu32_epi64(0xFF, _mm256_loadu_si256((const __m256i*)bytes + line));
    ((volatile __m512i*)cells)[line] = _mm512_or_si512(headers, words);
  }
}

__attribute__((target("avx512f"))) u32 read_lines(const wire::Cell* cells, u32* words, u32 lines,
                                                  wire::Header header) {
  constexpr __mmask16 kHighHalves = 0xAAAA;
  const __m512i expected = _mm512_set1_epi32(int(header.bits));
  for (u32 line = 0; line < lines; ++line) {
    const __m512i found = ((const volatile __m512i*)cells)[line];
    if (_mm512_mask_cmpneq_epi32_mask(kHighHalves, found, expected)) return line;
    _mm256_storeu_si256((__m256i*)words + line, _mm512_maskz_cvtepi64_epi32(0xFF, found));
  }
  return lines;
}

}  // namespace rk
#endif
