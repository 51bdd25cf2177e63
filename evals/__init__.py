"""The grid, and the report checked on recorded generations."""
