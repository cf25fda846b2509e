"""The hardware's floors, the peers and ringkernel, side by side in one run."""
