// The host's own assert would end the process. That of cuda_builtins.h faults the kernel.
