import sys

# The fuzzer's caps on memory and time are Linux's.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]
