"""The exit codes for results. Each error has its own in errors.py."""

EXIT_CODES = {"found": 0, "compared": 0, "no-difference": 3, "inconclusive": 4}
PATCH_CODES = {"fixed": 0, "no-effect": 3, "worse": 3, "partly": 4, "undecided": 4}

# These are what `git bisect run` expects of `step`.
STEP_CODES = {"old": 0, "new": 1, "skip": 125}
STEP_ABORT = 128
