// For NVRTC.
#pragma once

#include "../ringkernel/prelude.cuh"
