"""The only code that touches processes, SSH, git and locks."""
