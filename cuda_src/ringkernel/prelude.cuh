// The integer types and constants that C programmers take for granted and NVRTC does not have.
#pragma once

#ifdef RINGKERNEL_CPU
#include <float.h>
#include <limits.h>
#include <stdint.h>
#else

// The same choices as <cuda/std/cstdint> makes under NVRTC, so both may be included.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#define M_E 2.7182818284590452354
#define M_PI 3.14159265358979323846
#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffff

#endif
