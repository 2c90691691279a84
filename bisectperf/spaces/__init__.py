"""The candidates between two ends, which are commits or options, and what git can tell about them."""
