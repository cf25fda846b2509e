// For NVRTC, which has abs, malloc and free built in.
#pragma once

#include "stddef.h"
