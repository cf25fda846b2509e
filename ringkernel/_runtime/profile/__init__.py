"""Records what happens inside a runtime's kernels, and around them on the host."""

from .profile import Profile
from .timer import Timer

__all__ = ["Profile", "Timer"]
