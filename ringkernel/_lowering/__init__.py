"""From what users write in Python to CUDA C++."""
