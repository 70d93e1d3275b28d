"""Running a table of kernels on a pool of threads, in generated code and without the GIL."""
