"""The loop, the questions that it answers, and what comes before and around them."""
