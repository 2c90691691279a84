"""The earlier place of `parse_size`."""

from bisectperf.config_fields.units import parse_size

__all__ = ["parse_size"]
