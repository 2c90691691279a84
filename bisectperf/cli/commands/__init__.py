"""The commands, by family. They import heavy modules only when they run, so that --help is fast."""
