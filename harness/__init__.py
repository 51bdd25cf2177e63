"""Plans a study, drives its models and guards the run."""
