"""Works out from call stacks and counters how two kernels differ. Nothing here does I/O."""
