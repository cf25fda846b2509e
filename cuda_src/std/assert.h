// For NVRTC, which has assert built in.
