"""One module for each format of `bisectperf report`."""
