"""One module for each kind of kernel: how it is planned for a shape, and the code that it emits."""
