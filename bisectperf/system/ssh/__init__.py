"""SSH to our own guests (fabric) and to the user's machines (OpenSSH)."""
