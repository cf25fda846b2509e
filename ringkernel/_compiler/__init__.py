"""From an actor to code for a GPU or for the CPU backend."""
