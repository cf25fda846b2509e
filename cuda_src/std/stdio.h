// For NVRTC, which has printf built in.
#pragma once

#include "stddef.h"
