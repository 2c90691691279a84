"""What sections of the config are declared with: a base class, types of values, and roles of keys."""
