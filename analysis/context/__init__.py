"""The statistics of a context study."""
