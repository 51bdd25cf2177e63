"""Models that are loaded in this process: one engine above the torch and MLX backends."""
