"""The statistics of a pairs study."""
