"""Many kernels: launching, routes, migration, supervision and profiles."""
