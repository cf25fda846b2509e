// For NVRTC, which has size_t and ptrdiff_t built in.
#pragma once

#ifndef NULL
#define NULL nullptr
#endif
#ifndef offsetof
#define offsetof(type, member) ((size_t)&((type*)0)->member)
#endif
