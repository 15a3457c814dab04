"""The native library as Python sees it: plans, programs, mapped files and the target CPU."""
