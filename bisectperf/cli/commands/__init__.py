"""One file for each command. They import heavy modules only when they run, so that --help is fast."""
