"""The CUDA engine. It is built only where nvcc is found."""
